"""A user's own operator as a task: sparse-view CT.

`task/ct.yaml` makes it available on the command line, where it replaces the built-in `task=ct`:

    fieldbound train --config-dir examples task=ct data=sinogram.npy arch=grid
"""

import math

import torch
from skimage.data import shepp_logan_phantom
from skimage.transform import resize
from torch.nn.functional import affine_grid, grid_sample

import fieldbound


class ParallelBeam:
    """The map from a (size, size) image to its (views, size) line integrals over 180 degrees."""

    def __init__(self, size: int, views: int) -> None:
        self.shape = (size, size)
        angles = torch.arange(views) * math.pi / views
        cos, sin, zero = angles.cos(), angles.sin(), torch.zeros(views)
        rotations = torch.stack([cos, -sin, zero, sin, cos, zero], dim=1).view(views, 2, 3)
        sampling_grids = affine_grid(rotations, [views, 1, size, size], align_corners=False)
        self.rays = sampling_grids.view(1, views * size, size, 2)

    def __call__(self, image: torch.Tensor) -> torch.Tensor:
        """Return the sinogram of `image`."""
        rotated = grid_sample(image[None, None], self.rays, align_corners=False)
        return rotated.view(-1, *self.shape).sum(1)


if __name__ == "__main__":
    scanner = ParallelBeam(size=64, views=18)
    phantom = torch.tensor(resize(shepp_logan_phantom(), scanner.shape), dtype=torch.float32)
    sinogram = scanner(phantom) + 0.05 * torch.randn(18, 64, generator=torch.manual_seed(0))
    study = fieldbound.train(sinogram, "grid", task=scanner, truth=phantom)
    print(study)
