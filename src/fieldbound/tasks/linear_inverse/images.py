"""Conversion between an operator's images and a study's (*lattice, channels) arrays."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from fieldbound.data.signal import Layout
from fieldbound.inverse.intervals import ErrorScore, compute_region_spread
from fieldbound.inverse.results import ErrorEstimate
from fieldbound.storage.fits import ERROR_RMS


@dataclass(frozen=True)
class ImageMapping:
    """The output's position within the operator's image.

    An image with one more axis than a complex layout has a component for each set of coil maps.
    The output is then their root-sum-of-squares.

    Attributes:
        layout: The output's layout.
        crop: For each axis, the output's start and stop; or None if it is the whole image.
    """

    layout: Layout
    crop: list[tuple[int, int]] | None = None

    def _get_slices(self, image: Tensor) -> tuple[slice, ...]:
        sets = [slice(None)] * self._has_sets(image)
        return (*sets, *(slice(start, stop) for start, stop in self.crop or ()))

    def _has_sets(self, image: Tensor) -> bool:
        return self.layout.is_complex and image.ndim > len(self.layout.shape)

    def _extract_output(self, image: Tensor) -> Tensor:
        region = image[self._get_slices(image)]
        return _combine_sets(region) if self._has_sets(image) else region

    def to_lattice(self, image: Tensor) -> np.ndarray:
        """Return the output region of an operator's image, as (*lattice, channels)."""
        array = self._extract_output(image).detach().cpu().numpy().reshape(self.layout.shape)
        return np.ascontiguousarray(self.layout.to_lattice(array))

    def to_image(self, values: Tensor, background: Tensor) -> Tensor:
        """Return (*lattice, channels) values as an operator's image, differentiably.

        Args:
            values: The output region.
            background: An image that supplies the shape, and the values outside the crop.
        """
        layout = self.layout
        if layout.is_complex:
            values = torch.view_as_complex(values.contiguous())
        elif layout.channel_axis is not None:
            lengths = [n for axis, n in enumerate(layout.shape) if axis != layout.channel_axis]
            values = values.reshape(*lengths, -1).movedim(-1, layout.channel_axis)
        if self.crop is None and not self._has_sets(background):
            return values.reshape(background.shape)
        image, slices = background.to(values.device, copy=True), self._get_slices(background)
        if self._has_sets(background):  # The sets keep the proportions that they have there.
            combined = _combine_sets(image[slices])
            values = values * torch.where(combined != 0, image[slices] / combined, 0)
        image[slices] = values.reshape(image[slices].shape)
        return image

    def crop_estimate(self, estimate: ErrorEstimate) -> ErrorEstimate:
        """Return the estimate of the output region."""
        slices = self._get_slices(estimate.image)
        image, error_map = estimate.image[slices], estimate.error_map[slices]
        spread_db = compute_region_spread(estimate.spread_db, image.numel(), estimate.image.numel())
        if self._has_sets(image):
            image, error_map = _combine_sets(image), _combine_set_errors(image, error_map)
        return replace(estimate, image=image, error_map=error_map, spread_db=spread_db)

    def convert_estimate(self, estimate: ErrorEstimate) -> tuple[ErrorScore, dict[str, np.ndarray]]:
        """Return the score of the output region, and the array to store with it."""
        cropped = self.crop_estimate(estimate)
        return cropped.score, {ERROR_RMS: ImageMapping(self.layout).to_lattice(cropped.error_map)}


def _combine_sets(images: Tensor) -> Tensor:
    """Return the root-sum-of-squares over the first axis, with the dominant component's phase."""
    scaled = images / images.abs().max().clamp(min=torch.finfo().tiny)
    direction = (scaled * scaled.abs()).sum(0).sgn()
    return reduce(torch.hypot, images.abs()) * torch.where(direction != 0, direction, 1)


def _combine_set_errors(images: Tensor, errors: Tensor) -> Tensor:
    """Return the error of `_combine_sets`, given the root mean squared error of each component.

    A component's error counts by its share of the signal, and in full where there is no signal.
    """
    energies, variances = images.abs().double().square(), errors.double().square()
    weights = (energies + variances.sum(0)) / (energies.sum(0) + variances.sum(0))
    return (weights.nan_to_num() * variances).sum(0).sqrt().float()
