"""Train one case of `inverse_fields.py` with whichever fieldbound is on the import path.

    python benchmarks/inverse_fields_worker.py CASE.npz OUTPUT.json ARCH ...

It uses only the public API of release 0.1.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import affine_grid, grid_sample

import fieldbound

ARCHS = ["grid", "gaplanes", "ngp", "ffn"]
#: The smallest, the third and the largest rung of each task's automatic ladder.
MRI_RATIOS, OPERATOR_RATIOS = [0.25, 1.0, 2.0], [0.1, 0.4, 1.0]


class RadonTransform:
    """A user's operator: line sums of a square image, for 28 views at a size of 96."""

    def __init__(self, size: int) -> None:
        self.shape, view_count = (size, size), round(28 * size / 96)
        angles, length = torch.arange(view_count) * math.pi / view_count, math.ceil(1.42 * size)
        cosines, sines, zeros = angles.cos(), angles.sin(), 0 * angles
        matrices = torch.stack([cosines, -sines, zeros, sines, cosines, zeros], 1).view(-1, 2, 3)
        grid = affine_grid(matrices * length / size, [view_count, 1, length, length], False)
        self.matrix_shape, self.grid = (view_count, length, length), grid.view(1, -1, length, 2)

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        """Return the (views, detectors) sinogram."""
        rotated = grid_sample(image[None, None], self.grid.to(image), align_corners=False)
        return rotated.view(self.matrix_shape).sum(1)


def train_case(path: Path, archs: list[str]) -> list[dict]:
    """Train the families without the truth or the noise level, and return the true errors."""
    arrays = dict(np.load(path))
    truth = arrays.pop("truth")
    if "mask" in arrays:
        keys = {"task": "mri", "ratio": MRI_RATIOS}
    else:
        keys = {"task": RadonTransform(len(truth)), "ratio": OPERATOR_RATIOS}
    if "ffn" in archs:  # its larger sizes would take longer than the rest of the benchmark's fields
        keys["ratio"] = keys["ratio"][:1]
    with tempfile.TemporaryDirectory() as directory:
        study = fieldbound.train(arch=archs, out=directory, progress=False, **arrays, **keys)
        return [
            {name: rung[name] for name in ("arch", "size", "params", "estimate")}
            | {"true": float(np.linalg.norm(np.load(study.path / rung["prediction"]) - truth))}
            for rung in study.rungs
        ]


if __name__ == "__main__":
    case_path, output_path, *archs = sys.argv[1:]
    Path(output_path).write_text(json.dumps(train_case(Path(case_path), archs)))
