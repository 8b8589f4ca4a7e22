"""The parallel-beam operator of a scan, with the position of the image on its rotation axis."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.inverse.operator import LinearOperator, TensorMap
from fieldbound.inverse.operators.parallel_beam import ParallelBeam


class PixelCenteredBeam(LinearOperator):
    """`ParallelBeam` with the rotation axis through pixel N // 2, as in scikit-image's `radon`.

    An axis of even length N is padded to N + 1, whose center is that pixel.
    """

    def __init__(
        self, shape: Sequence[int], angles: np.ndarray, detector_count: int, center: float
    ) -> None:
        padded_shape = (*shape[:-2], shape[-2] | 1, shape[-1] | 1)
        self._beam = ParallelBeam(padded_shape, angles, detector_count, center)
        self.angles, self.center = self._beam.angles, center
        super().__init__(shape, self._beam.measurement_shape)

    def _pad_image(self, image: Tensor) -> Tensor:
        return torch.nn.functional.pad(
            image, (0, 1 - self.shape[-1] % 2, 0, 1 - self.shape[-2] % 2)
        )

    def _crop_image(self, image: Tensor) -> Tensor:
        return image[..., : self.shape[-2], : self.shape[-1]].contiguous()

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        return self._beam(self._pad_image(image))

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        return self._crop_image(self._beam.adjoint(measurements))

    @override
    def build_normal_operator(self) -> TensorMap:
        apply_normal = self._beam.restrict(self.mask).build_normal_operator()
        return lambda image: self._crop_image(apply_normal(self._pad_image(image)))


def build_beam(
    shape: Sequence[int], angles: np.ndarray, detector_count: int, center: float
) -> LinearOperator:
    """Return the operator, in scikit-image's convention if `center` is `detector_count // 2`."""
    beam_type = PixelCenteredBeam if center == detector_count // 2 else ParallelBeam
    return beam_type(shape, angles, detector_count, center)
