"""Two-dimensional Gaussian splats."""
