"""Least-squares Grid fits, and a smooth field that is not periodic."""

import numpy as np
import torch

from fieldbound.data.signal import Domain
from fieldbound.models.grid.family import Grid

ROWS, COLUMNS = np.meshgrid(np.linspace(0, 1, 64), np.arange(64) / 64, indexing="ij")
RAMP = ROWS + 0.05 * np.sin(6 * ROWS + 9 * COLUMNS)


@torch.no_grad()
def fit_grid(values, size, interpolation="auto", device="cpu"):
    target = torch.tensor(values[..., None], dtype=torch.float32, device=device)
    family = Grid(Domain(values.shape), interpolation).adapt_to_signal(values[..., None])
    model = family.build_seeded_field(size, seed=0).to(device)
    family.create_solver([model], target, family.get_fast_schedule()).run_steps(0)
    return model
