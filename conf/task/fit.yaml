# @package _global_
# task=fit: a direct fit to the samples of `data`.
task: {name: fit}
