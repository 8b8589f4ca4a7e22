"""The masked identity, for denoising and inpainting."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.inverse.operator import LinearOperator, TensorMap, assign_pixel_folds


class MaskedIdentity(LinearOperator):
    """y = mask * x. `mask` broadcasts to `shape`; without it, every pixel is measured."""

    def __init__(
        self,
        shape: Sequence[int],
        mask: Any = None,
        *,
        channel_axis: int | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(shape, shape, dtype=dtype, channel_axis=channel_axis, mask=mask)

    @override
    def _apply_forward(self, image: Tensor) -> Tensor:
        return image

    @override
    def _apply_adjoint(self, measurements: Tensor) -> Tensor:
        return measurements

    @override
    def build_normal_operator(self) -> TensorMap:
        weights = self.mask.to(self.dtype)
        return lambda image: image * weights.to(image.device)

    @override
    def _assign_folds(self, fold_count: int) -> Tensor:
        return assign_pixel_folds(self.shape, self.channel_axis, fold_count)
