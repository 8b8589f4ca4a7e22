"""Grid: interpolated values on a coarse lattice."""
