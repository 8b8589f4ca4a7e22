"""fieldbound's Hydra sweeper."""
