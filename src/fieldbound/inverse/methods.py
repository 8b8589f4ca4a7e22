"""Checks of a user's reconstruction method."""

import math

import numpy as np
import torch
from torch import Tensor

from fieldbound.errors import InputError
from fieldbound.inverse.error_maps import project_unmeasured
from fieldbound.inverse.normal_equations import compute_energy, compute_inner_product
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import Reconstructor
from fieldbound.inverse.simulation import Reconstruction, Simulation

#: An output whose measurements are this multiple of the data counts as rescaled.
MIN_OUTPUT_GAIN, MAX_OUTPUT_GAIN = 0.6, 1.4
PROBE_SCALE, NOISE_PROBE_SCALE = 0.25, 0.02
#: A method has kept the full data if this fraction of the image appears, this far above chance.
MAX_LEAKED_FRACTION, MIN_LEAK_Z_SCORE = 0.1, 8.0


class CheckedMethod:
    """A method whose faults raise `InputError`, and which sees measurements in their own units.

    Args:
        name: The method's name in error messages.
        method: `(measurements, operator) -> image`, as a tensor or an array.
        unit: The wrapper takes and returns CPU tensors in this unit.
        device: The device on which `method` receives the measurements.
    """

    def __init__(
        self,
        name: str,
        method: Reconstructor,
        unit: float = 1.0,
        device: torch.device | str = "cpu",
    ) -> None:
        if not callable(method):
            raise InputError(
                f"method {name!r} must be a callable (measurements, operator) -> image; got "
                f"{type(method).__name__}. A finished image cannot be scored, because it has "
                "seen every measurement: pass the function or program that made it"
            )
        self.name, self.call_count = name, 0
        self._method, self._unit, self._device = method, unit, device
        #: The image of the real scan, once `check_scale` has computed it.
        self._image: Tensor | None = None

    def __call__(self, measurements: Tensor, operator: LinearOperator) -> Tensor:
        """Return the method's image from the entries of `measurements` in `operator.mask`."""
        self.call_count += 1
        argument = (measurements * operator.mask * self._unit).to(self._device)
        try:
            output = self._method(argument, operator)
        except InputError:
            raise
        except Exception as error:
            message = " ".join(str(error).split())
            raise InputError(
                f"method {self.name!r} raised {type(error).__name__} in call {self.call_count}: "
                f"{message}"
            ) from error
        return convert_image(output, operator, f"the output of method {self.name!r}") / self._unit

    def check_scale(self, measurements: Tensor, operator: LinearOperator) -> None:
        """Raise if the output is constant, normalized or a multiple of an image. Costs 2 calls."""
        image = self._image = self(measurements, operator).clone()
        if not image.any():
            raise InputError(f"method {self.name!r} returned only zeros")
        scaled = self(PROBE_SCALE * measurements, operator)
        if compute_energy(scaled - image) < 0.01 * compute_energy(image):
            raise InputError(
                f"method {self.name!r} returned the same image for measurements multiplied by "
                f"{PROBE_SCALE}: it either rescales its output or ignores its arguments. It must "
                "reconstruct from the measurements that it is passed, held-out mask included, "
                "and keep their scale (for BART's pics, pass -S)"
            )
        predicted = operator(image)
        product, energy = compute_inner_product(predicted, measurements), compute_energy(predicted)
        if product <= 0:
            return
        gain = energy / product
        rescaled_misfit = compute_energy(predicted / gain - measurements)
        is_scale_error = rescaled_misfit < 0.5 * compute_energy(predicted - measurements)
        if is_scale_error and not MIN_OUTPUT_GAIN < gain < MAX_OUTPUT_GAIN:
            raise InputError(
                f"method {self.name!r} rescales its output: operator(image) is {gain:.3g} times "
                "the measurements; expected about 1 (for BART's pics, pass -S)"
            )

    def reconstruct_scans(self, simulation: Simulation) -> list[Reconstruction]:
        """Run the method on every scan, and raise if it ignores the held-out mask."""
        operator, (real, simulated) = simulation.operator, simulation.scans[:2]
        results = [
            simulation.reconstruct_scan(self, real, self._image),
            simulation.reconstruct_scan(self, simulated),
        ]
        change = _compute_direction_distance(operator(results[0].image), operator(results[1].image))
        if change < 0.01 * _compute_direction_distance(real.measurements, simulated.measurements):
            raise InputError(
                f"method {self.name!r} returned the same image for different measurements, so it "
                "ignores the held-out mask. It must use its arguments, not a copy of the full data"
            )
        training, fold_image = simulation.training_operators[0], results[0].fold_images[0]
        held_out = operator.mask & ~training.mask
        predicted, measured = operator(fold_image)[held_out], real.measurements[held_out]
        noise_energy = simulation.noise.low**2 * len(measured)
        if len(measured) > 20 and compute_energy(predicted - measured) < 0.01 * noise_energy:
            raise InputError(
                f"method {self.name!r} predicts held-out measurements more precisely than their "
                "noise allows: either it ignores the held-out mask and reads the full data, or "
                "noise= is too large"
            )
        self._check_full_data_is_not_kept(simulation)
        if compute_energy(predicted) < 0.01 * compute_energy(measured):
            self._check_zeros_are_not_fitted(simulation, results)
        return results + [simulation.reconstruct_scan(self, scan) for scan in simulation.scans[2:]]

    def _check_full_data_is_not_kept(self, simulation: Simulation) -> None:
        """Raise if the method's image of pure noise contains the real image. Costs 1 call."""
        operator, generator = simulation.operator, torch.Generator().manual_seed(0)
        scale = NOISE_PROBE_SCALE * float(simulation.scans[0].measurements.abs().mean())
        try:
            output = self(scale * operator.sample_noise(generator), operator)
        except InputError:  # a method need not work on data without any signal
            return
        image = simulation.references[0].image
        output, image = output - output.mean(), image - image.mean()
        product, energy = compute_inner_product(output, image), compute_energy(image)
        chance = math.sqrt(compute_energy(output) * energy / image.numel())
        if product > max(MAX_LEAKED_FRACTION * energy, MIN_LEAK_Z_SCORE * chance):
            raise InputError(
                f"method {self.name!r} returned {product / energy:.0%} of your image for "
                "measurements of pure noise, so it bypasses the held-out mask. It must compute "
                "everything from its arguments, including its initial image"
            )

    def _check_zeros_are_not_fitted(
        self, simulation: Simulation, results: list[Reconstruction]
    ) -> None:
        """Raise if the method recovers unmeasured entries, but takes held-out ones for zeros."""
        operator, truth = simulation.operator, simulation.scans[1].truth
        assert truth is not None
        unmeasured = compute_energy(project_unmeasured(truth, operator))
        missed = compute_energy(project_unmeasured(results[1].image - truth, operator))
        if unmeasured < 1e-4 * compute_energy(truth) or missed > 0.7 * unmeasured:
            return
        zeroed = simulation.scans[0].measurements * simulation.training_operators[0].mask
        if torch.equal(self(zeroed, operator), results[0].fold_images[0]):
            raise InputError(
                f"method {self.name!r} ignores the held-out mask: it treats held-out entries as "
                "measured zeros. It must use the operator that it is passed, or operator.mask"
            )


def _compute_direction_distance(first: Tensor, second: Tensor) -> float:
    """Return the distance between the unit vectors of two arrays."""
    return float((first / first.norm() - second / second.norm()).norm())


def convert_measurements(values: object, operator: LinearOperator) -> Tensor:
    """Return `values` as a CPU tensor with zeros outside the mask, or raise `InputError`."""
    shape, dtype = operator.measurement_shape, operator.measurement_dtype
    measurements = torch.where(
        operator.mask, _convert_array(values, shape, dtype, "measurements"), 0
    )
    _check_finite(measurements, "measurements")
    if not measurements.any():
        raise InputError("measurements must not be all zero")
    return measurements


def convert_image(values: object, operator: LinearOperator, description: str) -> Tensor:
    """Return `values` as a CPU tensor of the operator's shape and type, or raise `InputError`."""
    image = _convert_array(values, operator.shape, operator.dtype, description)
    _check_finite(image, description)
    return image


def _convert_array(
    values: object, shape: tuple[int, ...], dtype: torch.dtype, description: str
) -> Tensor:
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufc":
        values = torch.from_numpy(np.array(values, dtype=values.dtype.newbyteorder("="), order="C"))
    if not isinstance(values, Tensor):
        raise InputError(f"{description} must be a tensor or an array; got {type(values).__name__}")
    if values.squeeze().shape != tuple(length for length in shape if length > 1):
        raise InputError(f"{description} must have shape {shape}; got {tuple(values.shape)}")
    if values.is_complex() and not dtype.is_complex:
        raise InputError(f"{description} must be real for this operator; got {values.dtype}")
    return values.detach().to("cpu", dtype).resolve_conj().reshape(shape).contiguous()


def _check_finite(values: Tensor, description: str) -> None:
    if count := int((~values.isfinite()).sum()):
        raise InputError(f"{description} must be finite; got {count} NaN or infinite values")
