model: null       # a rung's model.safetensors, of the ngp family; its whole ladder is analysed
lines: 16         # the lines along each axis on which a model's segments are counted
reproduce: false  # instead of a model: run the hash-grid paper's experiments
full: false       # with reproduce: put the values under `larger` in place of those under `paper`
out: null         # the output directory, for reproduce or for a model that is in no study
overwrite: false  # true: replace files that fieldbound did not write

paper:
  samples: 50000  # of each 1-D signal
  seeds: 3
  # Figures 4 and 8
  signals: 3
  bandwidths: [10, 20, 30, 40, 50, 60, 70, 80, 90, 100]
  steps: 10000
  further_signals: 36  # with one fit each, to set the flips against chance
  # Figure 6: a signal for each count of linear pieces in the left half
  left_pieces: [100, 300, 800]
  pieces: 1000
  midpoints: 9
  midpoint_steps: 25000
  # Figure 2, and several levels and features: minibatches
  variant_steps: 2000
  variant_batch: 512
  # The ladder of 2-D hash tables, as log2 of their rows, on the built-in picture
  resolution: 128
  tables: [4, 6, 8, 10, 12, 14, 16]

larger:
  seeds: 5
  further_signals: 180
  left_pieces: [100, 200, 300, 400, 500, 600, 700, 800, 900]
  variant_steps: 10000
  variant_batch: 4096
