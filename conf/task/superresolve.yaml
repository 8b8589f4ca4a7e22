# @package _global_
# task=superresolve: `data` is the block means of an image, or that image if simulate=true.
task: {name: superresolve}
factor: null  # the image's samples for each measurement, along each axis; 2 by default
