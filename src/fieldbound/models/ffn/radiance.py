"""The Fourier features of a radiance field, whose points lie on no lattice."""

import numpy as np
from torch import Tensor
from typing_extensions import override

from fieldbound.models.backends import is_accelerator
from fieldbound.models.compiled import compile_kernel
from fieldbound.models.ffn.field import FourierFeatures
from fieldbound.models.trigonometry import compute_sine_and_cosine


@compile_kernel
def _compute_features(points: np.ndarray, angular: np.ndarray, features: np.ndarray) -> None:
    """Write the (m, 2, count) sines and cosines of (3, 2 * count) angular frequencies."""
    for point in range(len(points)):
        x, y, z = points[point, 0], points[point, 1], points[point, 2]
        sines, cosines = features[point, 0], features[point, 1]
        for index in range(len(sines)):
            angle = x * angular[0, index] + y * angular[1, index] + z * angular[2, index]
            sines[index], cosines[index] = compute_sine_and_cosine(angle)


class CompiledFourierFeatures(FourierFeatures):
    """Fourier features of 3-D points, which a CPU computes in one pass over its memory."""

    @override
    def forward(self, points: Tensor) -> Tensor:
        if is_accelerator(points.device) or points.requires_grad:
            return super().forward(points)
        features = points.new_empty(len(points), 2, len(self.phase) // 2)
        _compute_features((2 * points - 1).numpy(), self.angular.numpy(), features.numpy())
        return features.flatten(1)
