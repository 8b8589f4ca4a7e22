# @package _global_
# task=denoise: `data` is a noisy image, or a clean one if simulate=true. The default is a picture.
task: {name: denoise}
