# @package _global_
# task=deblur: `data` is a blurred image, or a sharp one if simulate=true.
task: {name: deblur}
kernel: null    # a file with the point spread function, centered at index K // 2; scaled to sum to 1
blur_std: null  # instead of kernel: a Gaussian's standard deviation in pixels; 1.5 in a simulation
