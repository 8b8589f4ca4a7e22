# @package _global_
# task=inpaint: `data` is an image with unmeasured samples, or a complete one if simulate=true.
task: {name: inpaint}
mask: null               # a file that is not zero at the measured samples; by default, all but NaNs
measured_fraction: null  # of a simulation without mask: the pixels measured at random; 0.5 by default
