defaults:
  - _self_
  - paper
  - experiment: fig1  # fig1 to fig8

data: data           # the directory with the paper's signals; built-in ones stand in for any that it lacks
full: false          # the paper's whole ladders, with five restarts and not three
out: multirun/paper  # all figures share its fits
train: []            # overrides for every study, such as 'train=["recipe=paper"]'
overwrite: false     # replace files that fieldbound did not write
