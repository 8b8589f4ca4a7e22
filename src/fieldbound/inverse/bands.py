"""Energies in bands of spatial frequency, and local means."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from fieldbound.inverse.differences import expand_channels, to_planes
from fieldbound.inverse.fourier import apply_circulant, compute_frequency_radius
from fieldbound.inverse.operator import LinearOperator

#: In cycles per sample.
BAND_EDGES = (0.06, 0.11, 0.17, 0.25, 0.35, 0.47)


class FrequencyBands:
    """A partition of the spatial frequencies of an operator's images by their magnitude.

    Attributes:
        sizes: The number of Fourier coefficients in each nonempty band, over all channels.
        centers: Each band's mean frequency.
    """

    def __init__(self, operator: LinearOperator) -> None:
        self._axes = operator.spatial_axes
        self._radius = expand_channels(compute_frequency_radius(operator.spatial_shape), operator)
        indices = torch.bucketize(self._radius, torch.tensor(BAND_EDGES))
        self._indices = indices.unique(return_inverse=True)[1]
        self._flat_indices = self._indices.expand(operator.shape).flatten()
        self.sizes = torch.bincount(self._flat_indices).numpy()
        centers = self.sum_bands(self._radius.expand(operator.shape)) / self.sizes
        # In a small image, the first band holds only the zero frequency.
        self.centers = np.where(centers > 0, centers, BAND_EDGES[0] / 2)

    def sum_bands(self, values: Tensor) -> np.ndarray:
        """Return the sum of each band of `values`, in the order of an unshifted FFT."""
        return torch.bincount(self._flat_indices, values.flatten().double()).numpy()

    def compute_energies(self, *images: Tensor) -> np.ndarray:
        """Return each band's squared norm, summed over `images`."""
        spectra = torch.fft.fftn(torch.stack(images), dim=self._axes, norm="ortho")
        return self.sum_bands((spectra.real.square() + spectra.imag.square()).sum(0))

    def compute_products(self, first: Tensor, second: Tensor) -> np.ndarray:
        """Return the real part of each band's inner product."""
        spectra = torch.fft.fftn(torch.stack([first, second]), dim=self._axes, norm="ortho")
        return self.sum_bands((spectra[0].conj() * spectra[1]).real)

    def scale_bands(self, image: Tensor, gains: np.ndarray) -> Tensor:
        """Multiply each band of `image` by its gain."""
        return apply_circulant(torch.tensor(gains).float()[self._indices], image, self._axes)

    def filter_smoothly(self, image: Tensor, powers: np.ndarray) -> Tensor:
        """Multiply the power spectrum by a log-log interpolation of the bands' `powers`."""
        log_radius = np.log(self._radius.numpy() + 1e-3)
        log_power = np.interp(log_radius, np.log(self.centers + 1e-3), np.log(powers))
        return apply_circulant(torch.tensor(np.exp(log_power / 2)).float(), image, self._axes)


def compute_local_mean(values: Tensor, operator: LinearOperator, std: float) -> Tensor:
    """Smooth an image along the spatial axes with a Gaussian of `std` pixels."""
    return torch.from_numpy(gaussian_filter(values.numpy(), std, axes=operator.spatial_axes))


def compute_edge_energy(image: Tensor, operator: LinearOperator) -> Tensor:
    """Return each entry's mean squared difference to its neighbors."""
    energy = torch.zeros(operator.shape)
    for axis in operator.spatial_axes:
        squares = image.diff(dim=axis).abs().square() / 2
        for start in range(min(2, image.shape[axis])):
            energy.narrow(axis, start, image.shape[axis] - 1).add_(squares)
    return energy


def compute_mean_gradient(image: Tensor, operator: LinearOperator) -> float:
    """Return the mean spatial gradient magnitude of `image`, smoothed over one pixel."""
    smooth = compute_local_mean(image, operator, 1)
    energies = to_planes(compute_edge_energy(smooth, operator), operator.channel_axis)
    return float(energies.sum(0).sqrt().mean())
