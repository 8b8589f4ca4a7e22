"""The simulated scans of the matched bootstrap, which all methods share."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.bands import FrequencyBands
from fieldbound.inverse.coil_noise import compute_texture_limits, fit_coil_noise
from fieldbound.inverse.matching import TINY, Statistics, compute_log_ratios
from fieldbound.inverse.noise import check_noise_level, estimate_noise
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.pixel_noise import fit_pixel_noise
from fieldbound.inverse.reconstructors import FOLD_COUNT, SparseReconstructor, split_folds
from fieldbound.inverse.results import NoiseLevel
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.inverse.surrogates import (
    SurrogateSampler,
    find_unobserved_region,
    select_spline_order,
)

SURROGATE_COUNT, MIN_SURROGATE_COUNT, BURN_IN_COUNT = 6, 2, 2
SURROGATE_FOLD_COUNT = 2
#: From this many pixels on, a Cartesian slice with several coils has one surrogate for each fold.
LARGE_SLICE_SIZE = 2**15
NOISE_PROBE_COUNT = 8
#: The texture's log power moves by this multiple of the held-out log ratio, up to a limit.
BURN_IN_STEP, ADAPTATION_STEP, MAX_ADAPTATION = 1.5, 0.7, 2.5


@dataclass(frozen=True)
class Scan:
    """Real or simulated measurements, and the folds on which methods are validated."""

    measurements: Tensor
    fold_indices: tuple[int, ...]
    truth: Tensor | None = None


@dataclass(frozen=True)
class Reconstruction:
    """A method's image from a whole scan, and its images without each of the scan's folds."""

    image: Tensor
    fold_images: dict[int, Tensor]


def count_surrogates(operator: LinearOperator, fold_count: int) -> tuple[int, int]:
    """Return the number of simulated scans, and the number of folds of each.

    The frames of a series and the pixels of a large slice average the simulation's randomness.
    """
    shape = operator.lattice_shape
    has_coils = isinstance(operator, CartesianSense) and len(operator.mask) > 1
    is_slice = len(shape) == 2 and not operator.has_time_axis
    if has_coils and is_slice and math.prod(shape) >= LARGE_SLICE_SIZE and fold_count == FOLD_COUNT:
        return fold_count, 1
    frame_count = shape[0] if operator.has_time_axis else 1
    return max(round(SURROGATE_COUNT / frame_count**0.5), MIN_SURROGATE_COUNT), SURROGATE_FOLD_COUNT


class Simulation:
    """The real scan and simulated ones whose held-out residuals match it under our method.

    Attributes:
        scans: The real scan, followed by the simulated ones.
        references: Our reconstruction of each scan.
        error_variance: The local variance of our error on completions of the unmoved image.
        noise: The level of the noise that is simulated, without any part that is correlated.
        pixel_noise: The model of the noise, if the measurements are an image.
        noise_energies: (probes, folds, bands) held-out energies of noise of unit variance.
        residual_energies: (scans, bands) of the back-projected residual of each of `references`.
    """

    def __init__(
        self, measurements: Tensor, operator: LinearOperator, noise_std: float | None
    ) -> None:
        self._set_operator(operator)
        self.unobserved_region = find_unobserved_region(operator)
        self.reconstructor = select_reconstructor(measurements, operator)
        self._generator = torch.Generator().manual_seed(2)
        all_folds = tuple(range(len(self.training_operators)))
        self.scans = [Scan(measurements, all_folds)]
        self.references = [self.reconstruct_scan(self.reconstructor, self.scans[0])]
        reference, self._sample_noise = self.references[0], operator.sample_noise
        texture_limits: np.ndarray | float = np.inf
        if coil_noise := fit_coil_noise(measurements, operator, reference.image, noise_std):
            self.noise, self._sample_noise = coil_noise.level, coil_noise.sample_noise
            texture_limits = compute_texture_limits(reference.image, operator, self.bands)
        else:
            residual = torch.zeros_like(measurements)
            for fold, held_out in enumerate(self._held_out_operators):
                residual += measurements * held_out.mask - held_out(reference.fold_images[fold])
            self.noise = estimate_noise(measurements, operator, reference.image, residual)
        self._given_noise_std = noise_std
        self.pixel_noise = fit_pixel_noise(
            measurements, operator, self.unobserved_region, noise_std
        )
        if model := self.pixel_noise:
            self.noise = model.adjust_white_level(self.noise)
        if noise_std is not None:
            check_noise_level(noise_std, self._add_correlated_noise())
            std = math.sqrt(model.white_variance) if model and model.is_correlated else noise_std
            self.noise = NoiseLevel(std, std, std, is_estimated=False)
        scales = model.scales if model else 1.0
        probes = (scales * self._sample_noise(self._generator) for _ in range(NOISE_PROBE_COUNT))
        self.noise_energies = np.array(
            [[self.compute_held_out_energies(n, fold) for fold in all_folds] for n in probes]
        )
        self._simulate_scans(texture_limits)
        self.residual_energies = np.array(
            [
                self.bands.compute_energies(operator.adjoint(scan.measurements - operator(r.image)))
                for scan, r in zip(self.scans, self.references, strict=True)
            ]
        )

    @property
    def total_noise(self) -> NoiseLevel:
        """The given or estimated level of the noise, with any part that is correlated."""
        std = self._given_noise_std
        level = self._add_correlated_noise() if std is None else NoiseLevel(std, std, std, False)
        return (
            replace(level, properties=model.list_properties())
            if (model := self.pixel_noise)
            else level
        )

    def _add_correlated_noise(self) -> NoiseLevel:
        if not (model := self.pixel_noise) or not model.is_correlated:
            return self.noise
        std = math.sqrt(model.correlated_variance)
        return replace(self.noise, std=std, high=std * (1 + model.relative_std))

    def _set_operator(self, operator: LinearOperator) -> None:
        self.operator, self.bands = operator, FrequencyBands(operator)
        self._reference_statistics: list[Statistics] = []
        self.training_operators = split_folds(operator)
        self._held_out_operators = [operator.restrict(~t.mask) for t in self.training_operators]
        self._held_out_normals = [o.build_normal_operator() for o in self._held_out_operators]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the results by name, without the real or the simulated measurements."""
        reconstructor, noise = self.reconstructor, self.noise
        images = [image for r in self.references for image in (r.image, *r.fold_images.values())]
        truths = [scan.truth for scan in self.scans if scan.truth is not None]
        return {
            "images": torch.stack(images).numpy(),
            "truths": torch.stack(truths).numpy(),
            "fold_indices": np.array([scan.fold_indices for scan in self.scans[1:]]),
            "unobserved_region": self.unobserved_region.numpy(),
            "error_variance": self.error_variance.numpy(),
            "noise_energies": self.noise_energies,
            "residual_energies": self.residual_energies,
            "noise": np.array([noise.std, noise.low, noise.high, noise.is_estimated], float),
            "total_noise_std": np.array([self.total_noise.std]),
            "reconstructor": np.array(reconstructor.to_values()),
        }

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, np.ndarray], measurements: Tensor, operator: LinearOperator
    ) -> Self:
        """Return the simulation of `to_arrays`, whose images share memory with `arrays`.

        It scores derived images. It cannot run a method: its simulated measurements are empty.
        """
        simulation = cls.__new__(cls)
        simulation._set_operator(operator)
        simulation.unobserved_region = torch.from_numpy(arrays["unobserved_region"])
        simulation.error_variance = torch.from_numpy(arrays["error_variance"])
        simulation.noise_energies = arrays["noise_energies"]
        simulation.residual_energies = arrays["residual_energies"]
        std, low, high, is_estimated = arrays["noise"].tolist()
        simulation.noise = NoiseLevel(std, low, high, bool(is_estimated))
        given_std = None if is_estimated else arrays["total_noise_std"].item()
        simulation._given_noise_std = given_std
        simulation.pixel_noise = fit_pixel_noise(
            measurements, operator, simulation.unobserved_region, given_std
        )
        values = arrays["reconstructor"].tolist()
        simulation.reconstructor = SparseReconstructor.from_values(values, operator)
        simulation.scans = [Scan(measurements, tuple(range(len(simulation.training_operators))))]
        for folds, truth in zip(arrays["fold_indices"].tolist(), arrays["truths"], strict=True):
            simulation.scans.append(Scan(torch.empty(0), tuple(folds), torch.from_numpy(truth)))
        images = iter(torch.from_numpy(arrays["images"]))
        simulation.references = [
            Reconstruction(next(images), {fold: next(images) for fold in scan.fold_indices})
            for scan in simulation.scans
        ]
        return simulation

    def _simulate_scans(self, texture_limits: np.ndarray | float) -> None:
        operator, reference = self.operator, self.references[0]
        image, fold_count = reference.image, len(self.training_operators)
        sampler = SurrogateSampler(
            image, list(reference.fold_images.values()), operator, self.unobserved_region
        )
        (observed,) = self.summarize_results(self.references)
        order = select_spline_order(image, operator, self.reconstructor.evaluate_penalty)
        self.error_variance = torch.zeros(operator.shape)
        surrogate_count, scan_fold_count = count_surrogates(operator, fold_count)
        for index in range(-BURN_IN_COUNT, surrogate_count):
            # Only the part of the texture that our method misses is added: the rest was measured.
            texture = sampler.sample_texture()
            textured = image + texture
            missed = textured - self.reconstructor(operator(textured), operator)
            truth = operator.apply_support(sampler.move_image(image + missed, order))
            expected, noise = operator(truth), self.noise.std * self._sample_noise(self._generator)
            if self.pixel_noise:
                noise *= self.pixel_noise.compute_scales(expected)
            first_fold = index * scan_fold_count
            folds = tuple((first_fold + k) % fold_count for k in range(scan_fold_count))
            scan = Scan(expected + noise, folds, truth)
            # A burn-in scan needs only its held-out residuals, so no image of all its measurements.
            result = self.reconstruct_scan(self.reconstructor, scan, truth if index < 0 else None)
            simulated = self.compute_statistics(scan, result, result)
            noise_energies = self.noise.std**2 * self.noise_energies
            log_ratios = compute_log_ratios(observed, [simulated], noise_energies)
            step = BURN_IN_STEP if index < 0 else ADAPTATION_STEP
            limits = np.log(texture_limits) - np.log(self.bands.compute_energies(texture) + TINY)
            log_factors = np.minimum(step * log_ratios, limits)
            sampler.adapt_texture(np.clip(log_factors, -MAX_ADAPTATION, MAX_ADAPTATION))
            if index >= 0:
                self.scans.append(scan)
                self.references.append(result)
                self._reference_statistics.append(simulated)
                self.error_variance += missed.abs().square() / surrogate_count

    def reconstruct_scan(
        self,
        method: Callable[[Tensor, LinearOperator], Tensor],
        scan: Scan,
        image: Tensor | None = None,
    ) -> Reconstruction:
        """Run `method` without each fold of `scan`, and on all of it unless `image` is given."""
        if image is None:
            image = method(scan.measurements, self.operator)
        fold_images = {
            fold: method(scan.measurements, self.training_operators[fold])
            for fold in scan.fold_indices
        }
        return Reconstruction(image, fold_images)

    def compute_band_gains(self, image: Tensor) -> np.ndarray:
        """Return the gain in each band that brings our image closest to `image`."""
        source = self.references[0].image
        products = self.bands.compute_products(source, image)
        return products / (self.bands.compute_energies(source) + TINY)

    def emulate_derivation(self, real: Reconstruction) -> list[Reconstruction]:
        """Return `real`, followed by its counterparts on the simulated scans.

        The step from our image to `real.image` is modeled as a gain in each band, plus a remainder
        that is independent of the error.
        """
        gains = self.compute_band_gains(real.image)
        remainder = real.image - self.bands.scale_bands(self.references[0].image, gains)

        def derive_image(image: Tensor) -> Tensor:
            return self.bands.scale_bands(image, gains) + remainder

        return [real] + [
            Reconstruction(
                derive_image(r.image), {k: derive_image(v) for k, v in r.fold_images.items()}
            )
            for r in self.references[1:]
        ]

    def summarize_results(self, results: list[Reconstruction]) -> list[Statistics]:
        """Return the statistics of a method's result on each scan."""
        triples = zip(self.scans, results, self.references, strict=True)
        if results is not self.references:
            return [self.compute_statistics(*triple) for triple in triples]
        if not self._reference_statistics:
            self._reference_statistics = [self.compute_statistics(*triple) for triple in triples]
        return list(self._reference_statistics)

    def compute_held_out_energies(self, values: Tensor, fold: int) -> np.ndarray:
        """Return the band energies of the back-projection of one fold's entries of `values`."""
        return self.bands.compute_energies(self._held_out_operators[fold].adjoint(values))

    def _compute_predicted_energies(self, image: Tensor, fold: int) -> np.ndarray:
        """Return `compute_held_out_energies` of the measurements of `image`."""
        return self.bands.compute_energies(self._held_out_normals[fold](image))

    def compute_observed_energies(self, image: Tensor) -> np.ndarray:
        """Return the band energies outside the unobserved region."""
        return self.bands.compute_energies(image * ~self.unobserved_region)

    def compute_statistics(
        self, scan: Scan, result: Reconstruction, reference: Reconstruction
    ) -> Statistics:
        """Summarize a method's `result` on `scan`, beside our `reference` on the same scan."""
        held_out, held_out_distance = {}, {}
        for fold, image in result.fold_images.items():
            if scan.truth is None:
                residual = scan.measurements - self.operator(image)
                held_out[fold] = self.compute_held_out_energies(residual, fold)
            else:
                held_out[fold] = self._compute_predicted_energies(scan.truth - image, fold)
            held_out_distance[fold] = np.zeros_like(held_out[fold])
            if result is not reference:
                difference = image - reference.fold_images[fold]
                held_out_distance[fold] = self._compute_predicted_energies(difference, fold)
        error = np.full(len(self.bands.sizes), np.nan)
        if scan.truth is not None:
            error = self.compute_observed_energies(result.image - scan.truth)
        return Statistics(
            error=error,
            distance=self.compute_observed_energies(result.image - reference.image),
            held_out=held_out,
            held_out_distance=held_out_distance,
        )
