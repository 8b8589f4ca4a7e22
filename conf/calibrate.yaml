defaults:
  - _self_
  - task: fit     # or an inverse task with its keys
  - recipe: fast

data: null        # a directory of signals. Those in one subdirectory come from one source
judge: null       # don't calibrate, but score this calibration (a directory, or shipped) on the signals
level: null       # of the intervals that are scored; 0.9 by default
resolution: null  # resize every axis to this length
grey: null        # true: convert color to luma
axes: null        # an array's axes if its file lacks them
out: null         # in a direct fit, running into it again resumes
progress: null    # false: hide the progress bars
overwrite: null    # true: also replace files that fieldbound did not write

# For task=fit:
arch: null        # [grid, gaplanes, ngp, ffn] by default; with ladders=, a name for your family
ladders: null     # instead of data: ladders trained elsewhere, each a directory with truth.npy and PARAMS_SEED.npy
restarts: null    # 3 by default
device: null      # auto (the default), cpu, cuda or cuda:N

# For an inverse task, whose measurements are simulated from each signal:
variable: null        # the array to read from files that hold several
simulate: null        # task=mri: the sampling pattern, unless mask= gives the sampling
noise: null           # the standard deviation of a measurement's noise
known_noise: null     # true: the estimator is told the simulated noise, as by noise= in `estimate`
method: null          # the methods to calibrate on, as in `fieldbound estimate`; ours by default
method_command: null
method_timeout: null
