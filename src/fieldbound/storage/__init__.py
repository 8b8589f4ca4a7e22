"""A study's files: the manifest, the inputs, the fits and the metric logs."""
