"""The FFT convention of all operators: `fftshift(fftn(ifftshift(x), norm="ortho"))`.

The origin of an axis of length N is at index N // 2, in the image and in k-space.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fft import fftn, fftshift, ifftn, ifftshift

from fieldbound.inverse.butterflies import create_plan
from fieldbound.inverse.complex_simd import LANE_COUNT
from fieldbound.inverse.panel_fft import transform_planes


class _PlaneTransform(torch.autograd.Function):
    """The compiled FFT of the last two axes. It is unitary, so its adjoint is its inverse."""

    @staticmethod
    def forward(values: Tensor, is_inverse: bool) -> Tensor:
        shape, result = values.shape[-2:], torch.empty(values.shape, dtype=values.dtype)
        planes, output = (
            tensor.contiguous().numpy(force=True).reshape(-1, *shape) for tensor in (values, result)
        )
        transform_planes(planes, output, *map(create_plan, shape), is_inverse)
        return result

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, bool], output: Tensor) -> None:
        context.is_inverse = inputs[1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _PlaneTransform.apply(gradient, not context.is_inverse), None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, _: None) -> Tensor:
        return _PlaneTransform.apply(tangent, context.is_inverse)

    @staticmethod
    def vmap(_: Any, axes: tuple[int, None], values: Tensor, is_inverse: bool) -> Any:
        return _PlaneTransform.apply(values.movedim(axes[0], 0), is_inverse), 0


def _transform_centered(values: Tensor, axes: Sequence[int], is_inverse: bool) -> Tensor:
    is_compiled = values.is_cpu and values.dtype == torch.complex64 and tuple(axes) == (-2, -1)
    if is_compiled and all(n >= LANE_COUNT and create_plan(n) for n in values.shape[-2:]):
        return _PlaneTransform.apply(values, is_inverse)
    transform = ifftn if is_inverse else fftn
    return fftshift(transform(ifftshift(values, axes), dim=axes, norm="ortho"), axes)


def compute_centered_fft(image: Tensor, axes: Sequence[int]) -> Tensor:
    """Return the centered, orthonormal FFT over `axes`."""
    return _transform_centered(image, axes, is_inverse=False)


def compute_centered_ifft(kspace: Tensor, axes: Sequence[int]) -> Tensor:
    """Return the inverse of `compute_centered_fft`."""
    return _transform_centered(kspace, axes, is_inverse=True)


def compute_frequency_radius(shape: Sequence[int]) -> Tensor:
    """Return the frequency magnitude in cycles per sample, in the order of an unshifted FFT."""
    frequencies = torch.meshgrid([torch.fft.fftfreq(length) for length in shape], indexing="ij")
    return torch.stack(frequencies).square().sum(0).sqrt()


def apply_circulant(transfer: Tensor, image: Tensor, axes: Sequence[int]) -> Tensor:
    """Filter `image` periodically. `transfer` is unshifted, and symmetric if `image` is real."""
    if image.is_complex():
        return ifftn(fftn(image, dim=axes).mul_(transfer), dim=axes)
    lengths = [image.shape[axis] for axis in axes]
    half = transfer.narrow(axes[-1], 0, lengths[-1] // 2 + 1)
    return torch.fft.irfftn(torch.fft.rfftn(image, dim=axes).mul_(half), lengths, axes)
