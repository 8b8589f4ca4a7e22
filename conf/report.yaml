defaults: [analysis, _self_]

study: null        # the study's directory. A key that is left null stays as the study last had it
resolution: null   # resize the roi, as the signal was
task_class: null   # module.Class, for a task of your own
assume_converged: null  # true: the compared inputs are converged direct fits of the signal itself
