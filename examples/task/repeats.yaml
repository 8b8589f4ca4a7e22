# @package _global_
task: {name: repeats.RepeatsTask}
repeat: null     # a second acquisition of `data`, with independent noise of the same variance
threshold: null  # of the Huber loss, in the data's units; 1 by default
