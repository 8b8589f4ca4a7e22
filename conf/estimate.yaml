defaults:
  - _self_
  - signal
  - analysis
  - task: mri           # mri, ct, denoise, inpaint, deblur, superresolve, nerf

method: null          # the import path of a function (measurements, operator) -> image, or builtin.
                      # A list ranks several: method=[builtin,my_package.reconstruct]
method_command: null  # a program, run without a shell, with the placeholders {measurements} and
                      # {output}, and optionally {mask} and the task's own, such as {maps}.
                      # Give the key several times to rank several programs
method_timeout: null  # the seconds that one call of a method may take; 600 by default
feature_contrast: null  # the features of contrast_recovery, over the 99th percentile; 0.25 by default
renders: null         # task=nerf: a directory whose val/ and test/ hold a model's render of each frame
background: null      # with renders: white (the default) or black, behind transparent pixels
study: null           # a finished study of task=nerf, whose models score the poses of `cameras`
cameras: null         # with study: a transforms file of new poses
arch: null            # with study: the ladder to use; by default, that of the study's answer
family: null          # with study: the class of your own family, as module.Class
device: null          # auto or cpu
workers: null         # for several signals, with hydra/launcher=local, slurm or ray: how many run at once
out: null             # the study's directory
