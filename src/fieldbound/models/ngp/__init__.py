"""Instant-NGP: a multiresolution hash encoding with a small network."""
