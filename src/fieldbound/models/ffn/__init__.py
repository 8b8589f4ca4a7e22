"""The Fourier feature network."""
