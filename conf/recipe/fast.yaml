# Each family's own solver or schedule. A null value takes the preset's choice.
name: fast
steps: null      # of gradient descent
rate: null       # the peak learning rate
objective: null  # two_stage, image or measurement
sampler: null    # sparse or dense
precision: null  # mixed or float32
