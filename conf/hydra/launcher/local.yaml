# This machine, through joblib: a worker for each GPU, or else for each core.
defaults: [joblib]
batch_size: 1
