"""Surrogate truths: the reconstruction, completed with texture and moved to another position.

An unmoved reconstruction already agrees with the measurements, so it is too easy to reconstruct.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fieldbound.inverse.bands import FrequencyBands, compute_edge_energy, compute_local_mean
from fieldbound.inverse.differences import from_planes, to_planes
from fieldbound.inverse.fourier import apply_circulant
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.partial_fourier import complete_spectrum, find_unmeasured_side

ANGLE_RANGE, ZOOM_RANGE, MAX_SHIFT = (0.03, 0.25), (1.08, 1.28), 2.0
#: A reduction sharpens the edges, which makes an unmeasured side of k-space easier to extrapolate.
#: Partial Fourier scans therefore get this fraction of the reduction and of the rotation.
PARTIAL_FOURIER_STRENGTH = 0.25
#: With an unobserved region: the largest shift over its radius, and the number of candidate warps.
UNOBSERVED_SHIFT_FACTOR, CANDIDATE_COUNT = 3.0, 6
#: The initial texture has this fraction of the image's power at `TEXTURE_FREQUENCY`.
TEXTURE_FRACTION, TEXTURE_FREQUENCY, TEXTURE_EXPONENT = 0.4, 0.14, 2.5
UNIFORM_TEXTURE_FRACTION = 0.05
#: The texture's temporal power spectrum is this power of that of a series' spatial detail.
TEMPORAL_EXPONENT = 0.7


@dataclass(frozen=True)
class Warp:
    """An affine map of the spatial axes, from output to input coordinates, for every frame."""

    matrix: np.ndarray
    offset: np.ndarray
    channel_axis: int | None

    def apply(self, image: Tensor, order: int) -> Tensor:
        """Resample `image` with splines of `order`, reflecting it at its boundary."""
        frames = to_planes(image, self.channel_axis)
        planes = [
            ndimage.affine_transform(plane, self.matrix, self.offset, order=order, mode="reflect")
            for plane in frames.reshape(-1, *frames.shape[-len(self.matrix) :]).numpy()
        ]
        warped = torch.from_numpy(np.stack(planes)).reshape(frames.shape)
        return from_planes(warped, self.channel_axis, image.is_complex()).contiguous()


def sample_warp(
    operator: LinearOperator, rng: np.random.Generator, max_shift: float, strength: float = 1.0
) -> Warp:
    """Return a random reflection, shift (in pixels), and rotation and reduction of `strength`."""
    shape = np.array(operator.spatial_shape)
    matrix = np.diag(rng.choice([-1.0, 1.0], len(shape))) * rng.uniform(*ZOOM_RANGE) ** strength
    for first, second in itertools.combinations(range(len(shape)), 2):
        # A thin slab rotates less, so that its content stays inside it.
        aspect = min(1.0, 2 * shape[[first, second]].min() / shape[[first, second]].max())
        angle = rng.choice([-1, 1]) * rng.uniform(*ANGLE_RANGE) * aspect * strength
        rotation = np.eye(len(shape))
        rotation[[first, second], [first, second]] = np.cos(angle)
        rotation[[first, second], [second, first]] = -np.sin(angle), np.sin(angle)
        matrix = rotation @ matrix
    center = (shape - 1) / 2
    shift = rng.uniform(-1, 1, len(shape)) * np.minimum(max_shift, center)
    return Warp(matrix, center - matrix @ center + shift, operator.channel_axis)


def select_spline_order(
    image: Tensor, operator: LinearOperator, compute_penalty: Callable[[Tensor], Tensor]
) -> int:
    """Return the order of interpolation that adds less to the sparsity penalty of a warped `image`.

    Splines blur the edges of a piecewise constant image and ring beside them, which makes it much
    harder to reconstruct. The nearest neighbor (order 0) does not, but it roughens a smooth image.
    """
    warp = sample_warp(operator, np.random.default_rng(1), MAX_SHIFT)
    orders = 5 if len(operator.spatial_shape) < 3 else 3, 0
    return min(orders, key=lambda order: float(compute_penalty(warp.apply(image, order))))


def find_unobserved_region(operator: LinearOperator) -> Tensor:
    """Return the entries of holes: regions wider than a few pixels that no measurement sees."""
    generator = torch.Generator().manual_seed(0)
    response = operator.adjoint(operator.sample_noise(generator)).abs().square()
    response += operator.adjoint(operator.sample_noise(generator)).abs().square()
    is_unseen = operator.apply_support(response <= 1e-10 * response.mean())
    size = [min(7, length) for length in operator.spatial_shape]
    cores = ndimage.minimum_filter(is_unseen.numpy(), size, axes=operator.spatial_axes)
    size = [2 * length - 1 for length in size]
    return is_unseen & torch.from_numpy(
        ndimage.maximum_filter(cores, size, axes=operator.spatial_axes)
    )


def _compute_temporal_gains(image: Tensor, operator: LinearOperator) -> Tensor | None:
    """Return the texture's temporal filter, of unit power, or None if frames are not related."""
    if (axis := operator.time_axis) is None or operator.has_independent_frames:
        return None
    detail = image - compute_local_mean(image, operator, 1)
    others = [other for other in range(-image.ndim, 0) if other != axis]
    powers = torch.fft.fft(detail, dim=axis).abs().square().sum(others, keepdim=True)
    powers = powers**TEMPORAL_EXPONENT
    return (powers / powers.mean()).nan_to_num(1).sqrt()


class SurrogateSampler:
    """Random textures and warps for one reconstruction.

    Args:
        image: Our reconstruction.
        fold_images: Our reconstructions without each fold.
        operator: The measurement operator.
        unobserved_region: The result of `find_unobserved_region`.
    """

    def __init__(
        self,
        image: Tensor,
        fold_images: list[Tensor],
        operator: LinearOperator,
        unobserved_region: Tensor,
    ) -> None:
        self._operator, self._unobserved_region = operator, unobserved_region.float()
        self._unmeasured_side = find_unmeasured_side(operator)
        self._bands = bands = FrequencyBands(operator)
        self._rng, self._generator = np.random.default_rng(0), torch.Generator().manual_seed(1)
        fold_variance = torch.stack([(fold - image).abs().square() for fold in fold_images]).mean(0)
        edges = compute_edge_energy(image, operator)
        activity = torch.stack([(t / t.mean()).nan_to_num(1) for t in (fold_variance, edges)]).mean(
            0
        )
        variance = compute_local_mean(activity, operator, 1)
        self.variance = (1 - UNIFORM_TEXTURE_FRACTION) * variance + UNIFORM_TEXTURE_FRACTION
        index = np.abs(bands.centers - TEXTURE_FREQUENCY).argmin()
        power = TEXTURE_FRACTION * bands.compute_energies(image)[index] / bands.sizes[index]
        decay = np.maximum(bands.centers / TEXTURE_FREQUENCY, 1) ** -TEXTURE_EXPONENT
        self._powers = max(power, 1e-12 * float(image.abs().max()) ** 2) * decay
        self._temporal_gains = _compute_temporal_gains(image, operator)
        if image.is_complex():
            # Texture follows the image's smooth phase as far as the image's own detail does.
            parts = [compute_local_mean(part, operator, 4) for part in (image.real, image.imag)]
            self._phase = torch.complex(*parts).sgn()
            aligned = image * self._phase.conj()
            real, imaginary = (
                compute_edge_energy(p, operator).sum() for p in (aligned.real, aligned.imag)
            )
            self._quadrature_gain = float((imaginary / real).nan_to_num(1).clamp(max=1))

    def sample_texture(self) -> Tensor:
        """Return Gaussian texture whose variance follows the edges and the folds' disagreement."""
        operator = self._operator
        white = torch.randn(operator.shape, dtype=operator.dtype, generator=self._generator)
        if self._temporal_gains is not None:
            white = apply_circulant(self._temporal_gains, white, operator.lattice_axes[:1])
        texture = self.variance.sqrt() * self._bands.filter_smoothly(white, self._powers)
        if texture.is_complex():
            texture = self._phase * torch.complex(
                texture.real, self._quadrature_gain * texture.imag
            )
        return operator.apply_support(texture)

    def adapt_texture(self, log_factors: np.ndarray) -> None:
        """Multiply each band's power in later textures by exp(`log_factors`)."""
        self._powers = self._powers * np.exp(log_factors)

    def move_image(self, image: Tensor, order: int) -> Tensor:
        """Return `image` after a random warp with splines of `order`, with a complete spectrum."""
        operator, side = self._operator, self._unmeasured_side
        if side is None:
            return self.sample_warp().apply(image, order)
        warp = sample_warp(operator, self._rng, MAX_SHIFT, PARTIAL_FOURIER_STRENGTH)
        return warp.apply(complete_spectrum(image, operator, side), order)

    def sample_warp(self) -> Warp:
        """Return a random warp that moves measured content into the unobserved region, if any."""
        operator, unobserved = self._operator, self._unobserved_region
        if not unobserved.any():
            return sample_warp(operator, self._rng, MAX_SHIFT)
        plane = to_planes(unobserved, operator.channel_axis).amax(0).numpy()
        max_shift = UNOBSERVED_SHIFT_FACTOR * ndimage.distance_transform_edt(plane).max()
        candidates = [sample_warp(operator, self._rng, max_shift) for _ in range(CANDIDATE_COUNT)]
        return min(
            candidates, key=lambda warp: float((warp.apply(unobserved, 0) * unobserved).sum())
        )
