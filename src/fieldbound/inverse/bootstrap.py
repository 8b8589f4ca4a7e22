"""The matched bootstrap: the error of any reconstruction method, without ground truth.

Held-out residuals say how hard the signal is to reconstruct. Simulated scans with the same
operator, folds and residuals say how that relates to the error of the image.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from fieldbound.errors import InputError
from fieldbound.inverse.correction import load_correction
from fieldbound.inverse.cutoff import allow_smooth_truth, analyze_cutoff
from fieldbound.inverse.diagnostics import compute_features
from fieldbound.inverse.error_maps import (
    compute_reference_profile,
    compute_variance_map,
    project_unmeasured,
)
from fieldbound.inverse.excess_noise import ExcessNoise
from fieldbound.inverse.holes import HOLE_CORRELATION_STD, HoleModel
from fieldbound.inverse.match_check import explain_mismatch
from fieldbound.inverse.matching import (
    NEGLIGIBLE_FRACTION,
    TINY,
    combine_spreads,
    compute_correlation_spread,
    compute_sensitivity,
    estimate_method_errors,
    estimate_reference_errors,
    propagate_spread,
)
from fieldbound.inverse.methods import CheckedMethod, convert_image, convert_measurements
from fieldbound.inverse.mri_correction import correct_scan_errors
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import Reconstructor, SparseReconstructor
from fieldbound.inverse.results import ErrorEstimate, NoiseLevel
from fieldbound.inverse.simulation import Reconstruction, Simulation
from fieldbound.inverse.sure import RiskEstimate, estimate_risk

#: The standard error of the correlation in `estimate_method_errors`, with and without folds.
CORRELATION_STD, UNVALIDATED_CORRELATION_STD = 0.05, 0.15
MIN_HELD_OUT_COUNT = 32
#: An estimate is withheld if our image's error exceeds this multiple of its norm.
MAX_RELATIVE_ERROR = 3.0
#: Below this fraction of our squared error, a method's interval keeps its width in absolute units.
MIN_RESOLVED_FRACTION = 0.25
#: Misses have heavier tails where the standard error is small, which this power compensates.
SPREAD_EXPONENT = 0.8
SPLIT_SCAN_COUNT = 2
#: Below this fraction of the squared error in the null space, the noise level decides the error.
MIN_UNMEASURED_FRACTION = 0.01
#: The largest factor by which the simulated unmeasured error is corrected against the measured one.
MAX_SPLIT_RATIO = 3.0


@dataclass(frozen=True)
class _Score:
    """An estimate, and the quantities that its differences from other estimates need."""

    estimate: ErrorEstimate
    squared_error: float
    resolved_error: float
    sensitivity: float
    #: The dB by which one standard error of the excess noise raises the estimate.
    excess_db: float
    #: The image from all measurements, followed by those without each fold.
    images: list[Tensor]


@dataclass(frozen=True)
class _ErrorSplit:
    """The squared errors of `SPLIT_SCAN_COUNT` simulated scans: in the null space, outside, all."""

    unmeasured: float
    measured: float
    total: float

    def compute_unmeasured_fraction(self, squared_error: float) -> float:
        """Return the null space's fraction of the real scan's `squared_error`."""
        # The simulation reproduces noise more closely than unseen content, so the ratio of the
        # estimate to the simulated error applies mostly to the unmeasured part.
        ratio = SPLIT_SCAN_COUNT * squared_error / (self.total + TINY)
        unmeasured = self.unmeasured * min(max(ratio, 1 / MAX_SPLIT_RATIO), MAX_SPLIT_RATIO)
        return unmeasured / (unmeasured + self.measured + TINY)


class BootstrapResult:
    """The result of `estimate_errors`, which can also score further images.

    Attributes:
        estimates: Each method's image and error.
        difference_spreads_db: For each ordered pair of methods, the uncalibrated standard error of
            `compute_error_ratio_db`.
    """

    def __init__(
        self,
        simulation: Simulation,
        unit: float,
        methods: Mapping[str, CheckedMethod | None],
    ) -> None:
        self._simulation, self._unit = simulation, unit
        references, noise = simulation.references, simulation.noise
        self._noise_energies = noise.std**2 * simulation.noise_energies
        self._reference_statistics = simulation.summarize_results(references)
        risk = estimate_risk(simulation, simulation.reconstructor, references[0].image)
        self._reference_errors, self._reference_spread_db = self._estimate_reference_errors(risk)
        cutoff_factor, self._smooth_truth = analyze_cutoff(simulation)
        self._reference_errors *= cutoff_factor
        self._excess_noise = ExcessNoise(simulation, risk)
        self._hole_model = HoleModel(simulation) if simulation.unobserved_region.any() else None
        self._profile = compute_reference_profile(simulation)
        self._reason, scores = self._explain_distrust(), {}
        for name, method in methods.items():
            if method is None:
                change = self._excess_noise.reference_change
                split = self._reference_split
                scores[name] = self._score_results(references, split, CORRELATION_STD, 0, change)
                continue
            results = method.reconstruct_scans(simulation)
            if risk := estimate_risk(simulation, method, results[0].image):
                change = risk.response.change
            else:
                change = self._excess_noise.probe_method(method, results[0].image)
            scores[name] = self._score_results(
                results,
                self._split_errors(results),
                CORRELATION_STD,
                method.call_count,
                change,
                risk,
            )
        self.estimates = {name: score.estimate for name, score in scores.items()}
        self.difference_spreads_db = {
            (first, second): self._compute_difference_spread(scores[first], scores[second])
            for first, second in itertools.permutations(scores, 2)
        }

    def _estimate_reference_errors(self, risk: RiskEstimate | None) -> tuple[np.ndarray, float]:
        """Return each band's squared error of our image outside holes, and their sum's spread."""
        simulation, statistics = self._simulation, self._reference_statistics
        features, correction = compute_features(simulation, statistics), load_correction()
        errors = estimate_reference_errors(statistics, self._noise_energies)
        errors = correction.correct_errors(errors, features)
        self._mismatch = None
        if risk is not None:
            return risk.correct_errors(errors)
        self._mismatch = explain_mismatch(simulation, correction.compute_novelty(errors, features))
        general = errors, correction.compute_spread_db(errors, features)
        return correct_scan_errors(simulation.operator, statistics, features, general)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return, by name, what `from_arrays` needs besides the measurements and the operator."""
        return self._simulation.to_arrays() | {"unit": np.array([self._unit])}

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        measurements: Any,
        operator: LinearOperator,
    ) -> Self:
        """Return a result that has no methods and scores derived images, without simulating."""
        unit = arrays["unit"].item()
        values = convert_measurements(measurements, operator) / unit
        simulation = Simulation.from_arrays(arrays, values, operator)
        return cls(simulation, unit, {})

    @property
    def image(self) -> Tensor:
        """Our image from all measurements."""
        return self._unit * self._simulation.references[0].image

    @property
    def l2(self) -> float:
        """The estimated error of `image`, without that of any `ExcessNoise`."""
        squared_error = float(self._reference_errors.sum())
        if self._hole_model is not None:
            squared_error += self._hole_model.estimate_error(self._simulation.references)[0]
        return self._unit * math.sqrt(squared_error)

    @property
    def noise(self) -> NoiseLevel:
        """The given or estimated noise level, in the measurements' units."""
        noise, unit = self._simulation.total_noise, self._unit
        return replace(noise, std=noise.std * unit, low=noise.low * unit, high=noise.high * unit)

    @property
    def reconstructor(self) -> SparseReconstructor:
        """Our method with its selected weight, for measurements in their own units."""
        reconstructor = self._simulation.reconstructor
        return replace(reconstructor, intensity_scale=reconstructor.intensity_scale * self._unit)

    @property
    def training_operators(self) -> list[LinearOperator]:
        """For each fold, the operator without that fold."""
        return self._simulation.training_operators

    @property
    def fold_images(self) -> list[Tensor]:
        """For each fold, our image without that fold."""
        return [self._unit * image for image in self._simulation.references[0].fold_images.values()]

    def compute_validation_loss(self, fold_image: Tensor, fold: int) -> float:
        """Return the held-out residual of an image that never saw `fold`, relative to ours.

        Each frequency band counts by its fraction of our image's error. An unweighted residual
        would follow the bands that the operator amplifies, such as the lowest ones in CT.
        """
        simulation = self._simulation
        residual = simulation.scans[0].measurements - simulation.operator(fold_image / self._unit)
        energies = simulation.compute_held_out_energies(residual, fold)
        reference_energies = self._reference_statistics[0].held_out[fold]
        floor = NEGLIGIBLE_FRACTION * reference_energies.sum() + TINY
        ratios = (energies + floor) / (reference_energies + floor)
        return float(np.average(ratios, weights=self._reference_errors))

    def estimate_image_error(
        self, image: Any, fold_images: Mapping[int, Any] | None = None
    ) -> ErrorEstimate:
        """Estimate the error of an image that was derived from ours, such as a fitted field.

        This calls no method. It is not valid for the output of an unrelated method. The result's
        `unmeasured_fraction` follows the simulated errors of our own image.

        Args:
            image: The derived image, of the operator's shape.
            fold_images: For some indices k, the same derivation from `self.fold_images[k]` and
                `self.training_operators[k]` alone. Without them, an image that improves on ours
                by fitting the measurements is not recognized as better.
        """
        simulation = self._simulation
        operator, folds = simulation.operator, range(len(self.training_operators))
        fold_images = fold_images or {}
        if not set(fold_images) <= set(folds):
            raise InputError(f"fold_images must have keys in {list(folds)}; got {[*fold_images]}")
        real = Reconstruction(
            convert_image(image, operator, "image") / self._unit,
            {
                fold: convert_image(values, operator, f"fold_images[{fold}]") / self._unit
                for fold, values in fold_images.items()
            },
        )
        correlation_std = CORRELATION_STD * 2 if fold_images else UNVALIDATED_CORRELATION_STD
        results, change = simulation.emulate_derivation(real), self._excess_noise.reference_change
        if change is not None:
            change = simulation.bands.scale_bands(change, simulation.compute_band_gains(real.image))
        return self._score_results(
            results, self._reference_split, correlation_std, 0, change
        ).estimate

    def _score_results(
        self,
        results: list[Reconstruction],
        split: _ErrorSplit,
        correlation_std: float,
        call_count: int,
        change: Tensor | None,
        risk: RiskEstimate | None = None,
    ) -> _Score:
        simulation = self._simulation
        statistics = simulation.summarize_results(results)
        errors = estimate_method_errors(
            statistics, self._reference_statistics, self._reference_errors, self._noise_energies
        )
        reference_error = float(self._reference_errors.sum())
        distance = float(statistics[0].distance.sum())
        spread_db = _compute_spread(
            float(errors.sum()),
            reference_error,
            distance,
            self._reference_spread_db,
            correlation_std,
        )
        if risk is not None:
            errors, spread_db = risk.correct_errors(errors)
        outside_error, hole_error = float(errors.sum()), 0.0
        resolved_error = max(outside_error, MIN_RESOLVED_FRACTION * reference_error)
        sensitivity = compute_sensitivity(resolved_error, reference_error, distance)
        if (model := self._hole_model) is not None:
            hole_error, distance = model.estimate_error(results)
            hole_spread_db = _compute_spread(
                hole_error, model.fill_error, distance, model.spread_db, HOLE_CORRELATION_STD
            )
            spread_db = combine_spreads([outside_error, hole_error], [spread_db, hole_spread_db])
        total = outside_error + hole_error
        variance = compute_variance_map(
            simulation,
            self._profile,
            results[0].image,
            (outside_error, hole_error),
            reference_error,
        )
        unmeasured_fraction = split.compute_unmeasured_fraction(total)
        noise_free_l2 = self._compute_noise_free_error(results[0].image, unmeasured_fraction)
        estimate = ErrorEstimate(
            image=results[0].image,
            reason=self._reason,
            error_map=variance.sqrt(),
            unmeasured_fraction=unmeasured_fraction,
            spread_db=spread_db**SPREAD_EXPONENT,
            call_count=call_count,
            noise_free_l2=noise_free_l2,
        )
        if self._smooth_truth is not None:
            estimate = allow_smooth_truth(estimate, self._smooth_truth)
        estimate, excess_db = self._excess_noise.correct_estimate(estimate, change)
        estimate = estimate.convert_units(self._unit)
        images = [results[0].image, *results[0].fold_images.values()]
        return _Score(estimate, total, resolved_error + hole_error, sensitivity, excess_db, images)

    def _compute_noise_free_error(self, image: Tensor, unmeasured_fraction: float) -> float | None:
        """Return the misfit of `image`, if all is measured and the noise may only be texture."""
        simulation, noise = self._simulation, self._simulation.noise
        if not noise.is_estimated or noise.low > 0 or unmeasured_fraction > MIN_UNMEASURED_FRACTION:
            return None
        misfit = compute_energy(simulation.operator(image) - simulation.scans[0].measurements)
        return math.sqrt(misfit / simulation.reconstructor.gain)

    def _explain_distrust(self) -> str | None:
        mask = self._simulation.operator.mask
        held_out_count = sum(int((mask & ~other.mask).sum()) for other in self.training_operators)
        if held_out_count < MIN_HELD_OUT_COUNT:
            return (
                f"only {held_out_count} measurements can be held out; "
                f"an estimate needs at least {MIN_HELD_OUT_COUNT}"
            )
        if not self._mismatch and self.l2 > MAX_RELATIVE_ERROR * float(self.image.norm()):
            return (
                "the estimated error is many times the image itself, so the forward model is "
                "probably wrong, as with too wide a kernel"
            )
        return self._mismatch

    @functools.cached_property
    def _reference_split(self) -> _ErrorSplit:
        return self._split_errors(self._simulation.references)

    def _split_errors(self, results: list[Reconstruction]) -> _ErrorSplit:
        simulation = self._simulation
        unmeasured = measured = total = 0.0
        for scan, result in list(zip(simulation.scans, results, strict=True))[-SPLIT_SCAN_COUNT:]:
            assert scan.truth is not None
            error = result.image - scan.truth
            # The projection is approximate, so its energy may exceed the error's.
            projected = project_unmeasured(error, simulation.operator)
            unmeasured += compute_energy(projected)
            measured += compute_energy(error - projected)
            total += compute_energy(error)
        return _ErrorSplit(unmeasured, measured, total)

    def _compute_difference_spread(self, first: _Score, second: _Score) -> float:
        # The fold images enter each estimate, so they can separate two methods with equal images.
        distances = [
            compute_energy(a - b) for a, b in zip(first.images, second.images, strict=True)
        ]
        distance = max(distances[0], float(np.mean(distances[1:])))
        error = math.sqrt(first.resolved_error * second.resolved_error)
        reference_error = float(self._reference_errors.sum())
        spread_db = math.hypot(
            (first.sensitivity - second.sensitivity) * self._reference_spread_db,
            CORRELATION_STD * compute_correlation_spread(error, reference_error, distance),
        )
        if (model := self._hole_model) is not None:
            holes = self._simulation.unobserved_region
            distance = compute_energy((first.images[0] - second.images[0])[holes])
            hole_spread_db = compute_correlation_spread(error, model.fill_error, distance)
            spread_db = math.hypot(spread_db, HOLE_CORRELATION_STD * hole_spread_db)
        ratios = (score.resolved_error / score.squared_error for score in (first, second))
        return math.hypot(_widen_spread(spread_db, max(ratios)), first.excess_db - second.excess_db)


def _compute_spread(
    error: float,
    reference_error: float,
    distance: float,
    reference_spread_db: float,
    correlation_std: float,
) -> float:
    """Return the standard error in dB of a squared `error` that was derived from ours."""
    resolved_error = max(error, MIN_RESOLVED_FRACTION * reference_error)
    energies = resolved_error, reference_error, distance
    spread_db = math.hypot(
        propagate_spread(reference_spread_db, *energies),
        correlation_std * compute_correlation_spread(*energies),
    )
    return _widen_spread(spread_db, resolved_error / error)


def _widen_spread(spread_db: float, squared_ratio: float) -> float:
    """Return the dB of the same absolute width, at a squared error `squared_ratio` times lower."""
    return 20 * math.log10(1 + math.sqrt(squared_ratio) * (10 ** (spread_db / 20) - 1))


def estimate_errors(
    measurements: Any,
    operator: LinearOperator,
    methods: Mapping[str, Reconstructor | None],
    noise_std: float | None = None,
) -> BootstrapResult:
    """Reconstruct with each method, and estimate the errors of the images and their differences.

    Args:
        measurements: Of `operator.measurement_shape`. Entries outside `operator.mask` are ignored.
            Methods receive measurements on its device; the simulation itself runs on the CPU.
        operator: The forward model. Unless it measures an image, its noise must be white.
        methods: By name, callables `(measurements, operator) -> image`, or None for our method.
            Each is called at most 27 times.
        noise_std: sqrt(E|n|^2) of one measurement. By default it is estimated.

    Raises:
        InputError: If an argument is invalid, or a method fails the checks of `CheckedMethod`.
    """
    if noise_std is not None and not 0 <= noise_std < math.inf:
        raise InputError(f"noise_std must be finite and at least 0; got {noise_std!r}")
    device = measurements.device if isinstance(measurements, Tensor) else "cpu"
    values = convert_measurements(measurements, operator)
    # A power of 2 changes no bits of the mantissa, so methods see the user's exact values.
    unit = 2.0 ** round(math.log2(float(values.abs().max())))
    checked = {
        name: None if method is None else CheckedMethod(name, method, unit, device)
        for name, method in methods.items()
    }
    values = values / unit
    for method in checked.values():
        if method is not None:
            method.check_scale(values, operator)
    simulation = Simulation(values, operator, None if noise_std is None else noise_std / unit)
    return BootstrapResult(simulation, unit, checked)
