"""A deepinv reconstructor as a method. deepinv is not a dependency: the user has imported it."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fieldbound.inverse.operator import LinearOperator


@dataclass(frozen=True)
class _BatchLayout:
    """The conversion to deepinv's real (batch, channels, ...) tensors."""

    is_complex: bool
    channel_axis: int | None

    def to_batch(self, values: Tensor) -> Tensor:
        """Add the batch axis. Real and imaginary parts become two channels."""
        if self.is_complex:
            return torch.stack([values.real, values.imag])[None]
        if self.channel_axis is None:
            return values[None, None]
        return values.movedim(self.channel_axis, 0)[None]

    def from_batch(self, batch: Tensor) -> Tensor:
        """Invert `to_batch`."""
        (values,) = batch
        if self.is_complex:
            return torch.complex(*values)
        if self.channel_axis is None:
            return values.squeeze(0)
        return values.movedim(0, self.channel_axis)


def is_deepinv_reconstructor(method: object) -> bool:
    """Return whether `method` expects deepinv's tensors and physics."""
    deepinv = sys.modules.get("deepinv")
    return deepinv is not None and isinstance(method, deepinv.models.Reconstructor)


def call_deepinv_reconstructor(
    model: Any, measurements: Tensor, operator: LinearOperator
) -> Tensor:
    """Return the image of `model(y, physics)`, for a physics that leaves held-out entries out."""
    image_layout = _BatchLayout(operator.dtype.is_complex, operator.channel_axis)
    data_layout = _BatchLayout(operator.measurement_dtype.is_complex, operator.channel_axis)
    physics = sys.modules["deepinv"].physics.LinearPhysics(
        A=lambda x: data_layout.to_batch(operator(image_layout.from_batch(x))),
        A_adjoint=lambda y: image_layout.to_batch(operator.adjoint(data_layout.from_batch(y))),
        # A user's own physics may hold the noise level that a denoiser is conditioned on.
        noise_model=getattr(getattr(operator, "physics", None), "noise_model", None),
    )
    device = next(model.parameters(), measurements).device
    with torch.no_grad():
        output = model(data_layout.to_batch(measurements).to(device), physics.to(device))
    return image_layout.from_batch(output)
