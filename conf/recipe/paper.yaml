# Full-batch Adam at a constant learning rate, as in the error-bound paper. A null value takes the preset's choice.
name: paper
steps: null      # of gradient descent
rate: null       # the peak learning rate
objective: null  # two_stage, image or measurement
sampler: null    # sparse or dense
precision: null  # mixed or float32
