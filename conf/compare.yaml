defaults: [analysis, _self_]

files: null        # the reconstructions: [a.npy,b.npy], or with restarts [[a0.npy,a1.npy],[...]]
params: null       # each entry's parameter count: [3000,6000]. Equal counts are restarts
validation: null   # true values at random positions, and NaN elsewhere. They anchor the estimate,
                   # also for one file, or for unrelated ones without params
arch: null         # the calibrated family that made them, such as ngp; implies assume_converged
d_star: null       # the count at which the error would be zero, for the bounds
truth: null        # ground truth, for evaluation only
variable: null     # the array to read from files that hold several
axes: null         # an array's axes where the file doesn't say, c for channels: yxc, cyx, zyx
grey: null         # true: convert color to luma
out: null          # the study's directory
assume_converged: null  # true: the compared inputs are converged direct fits of the signal itself
