"""Built-in reconstruction methods. Each is a callable `(measurements, operator) -> image`."""

import functools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

import torch
from torch import Tensor

from fieldbound.errors import InputError
from fieldbound.inverse.differences import FiniteDifferences, compute_laplacian_transfer
from fieldbound.inverse.normal_equations import NormalEquations, NormalOperator
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.solver_settings import (
    SolverSettings,
)

Reconstructor = Callable[[Tensor, LinearOperator], Any]

FOLD_COUNT = 4
#: The threshold decays over this fraction of the iterations.
CONTINUATION_FRACTION = 0.85
#: The first solve takes this many times the steps of an iteration.
INITIAL_STEP_FACTOR = 4
TIKHONOV_STEP_COUNT, REFIT_STEP_COUNT = 40, 1

_normal_operators: "weakref.WeakKeyDictionary[LinearOperator, NormalOperator]" = (
    weakref.WeakKeyDictionary()
)


def get_normal_operator(operator: LinearOperator, device: torch.device) -> NormalOperator:
    """Return the operator's `NormalOperator`, which is cached for as long as the operator lives."""
    normal = _normal_operators.get(operator)
    if normal is None or normal.transfer.device != device:
        # The cached value holds a copy, because a reference to its key would keep both alive.
        normal = NormalOperator(operator.restrict(operator.mask), device)
        _normal_operators[operator] = normal
    return normal


def split_folds(operator: LinearOperator) -> list[LinearOperator]:
    """Return the training operator of each nonempty fold: `operator` without that fold."""
    folds = operator.assign_folds(FOLD_COUNT)
    indices = [index for index in range(FOLD_COUNT) if (folds == index).any()]
    if len(indices) < 2:
        raise InputError(
            "cross-validation needs at least 2 groups of measurements (lines, views or rows) "
            f"that can be held out; got {len(indices)} for shape {operator.measurement_shape}"
        )
    return [operator.restrict(folds != index) for index in indices]


@dataclass(frozen=True)
class TikhonovReconstructor:
    """The minimizer of |A x - y|^2 / gain + weight * |grad x|^2, which is linear in y.

    `gain` is the typical eigenvalue of A^H A, so `weight` does not depend on any units.
    """

    weight: float = 0.01
    step_count: int = TIKHONOV_STEP_COUNT

    @torch.no_grad()
    def __call__(self, measurements: Tensor, operator: LinearOperator) -> Tensor:
        """Return the image."""
        normal = get_normal_operator(operator, measurements.device)
        system = NormalEquations(
            normal, self.weight * compute_laplacian_transfer(operator.spatial_shape)
        )
        right_side = operator.adjoint(measurements) / normal.gain
        scale = float(right_side.abs().max()) or 1.0
        return scale * operator.apply_support(
            system.solve_system(right_side / scale, self.step_count)
        )


@dataclass(frozen=True)
class SparseReconstructor:
    """The minimizer of |A x - y|^2 / 2 + `compute_penalty(x)`, by ADMM.

    The penalty is on first and second differences. It equals total variation's for small
    differences and flattens for large ones, so that edges keep their height.
    `select_reconstructor` chooses all fields from the measurements.

    Attributes:
        weight: The regularization weight, for unit `intensity_scale` and unit `gain`.
        intensity_scale: The magnitude of the image's bright pixels.
        gain: The typical eigenvalue of A^H A.
        lattice_shape: The operator's `lattice_shape`.
        channel_axis: The operator's `channel_axis`.
        has_time_axis: The operator's `has_time_axis`.
        settings: The form of the penalty, and the schedule.
    """

    weight: float
    intensity_scale: float
    gain: float
    lattice_shape: tuple[int, ...]
    channel_axis: int | None = None
    has_time_axis: bool = False
    settings: SolverSettings = SolverSettings()  # noqa: RUF009

    @classmethod
    def from_values(cls, values: Sequence[float], operator: LinearOperator) -> Self:
        """Return the reconstructor of `to_values`. Omitted settings have their defaults."""
        weight, intensity_scale, gain, *stored = values
        pairs = zip(astuple(SolverSettings()), stored, strict=False)
        settings = SolverSettings(*(type(default)(value) for default, value in pairs))
        axes = operator.lattice_shape, operator.channel_axis, operator.has_time_axis
        return cls(weight, intensity_scale, gain, *axes, settings)

    def to_values(self) -> list[float]:
        """Return the fields that do not come from the operator."""
        return [self.weight, self.intensity_scale, self.gain, *astuple(self.settings)]

    @functools.cached_property
    def _differences(self) -> FiniteDifferences:
        temporal_weight = self.settings.temporal_weight if self.has_time_axis else None
        return FiniteDifferences(
            self.lattice_shape, self.channel_axis, self.settings.value_weight, temporal_weight
        )

    @torch.no_grad()
    def __call__(self, measurements: Tensor, operator: LinearOperator) -> Tensor:
        """Return the image."""
        normal = get_normal_operator(operator, measurements.device)
        differences, settings = self._differences, self.settings
        penalty_parameter = self.weight * self.gain / normal.gain / settings.threshold
        system = NormalEquations(normal, penalty_parameter * differences.gram_transfer)
        data = operator.adjoint(measurements * (1 / self.intensity_scale)) * (1 / normal.gain)
        image = system.solve_system(data, INITIAL_STEP_FACTOR * settings.step_count)
        dual = differences.create_dual(image)
        for iteration in range(settings.iteration_count):
            remaining = max(0.0, 1 - iteration / (CONTINUATION_FRACTION * settings.iteration_count))
            threshold = settings.threshold * settings.continuation_factor**remaining
            shrunk = differences.shrink_differences(image, dual, threshold)
            right_side = torch.add(data, shrunk, alpha=penalty_parameter)
            image = system.solve_system(right_side, settings.step_count)
        if settings.refit_fraction > 0:
            # The penalty also flattens weak texture that was measured, which this step restores.
            damping = torch.full(operator.spatial_shape, 1 / settings.refit_fraction)
            image += NormalEquations(normal, damping).solve_system(
                data - system.compute_normal_product(), REFIT_STEP_COUNT
            )
        return self.intensity_scale * operator.apply_support(image)

    def _scale_penalty(self, function: Callable[[Tensor, float], Tensor], image: Tensor) -> Tensor:
        scale = self.intensity_scale
        penalty = self.weight * function(image / scale, self.settings.threshold)
        return self.gain * scale**2 * penalty

    def compute_penalty(self, image: Tensor) -> Tensor:
        """Return the differentiable penalty, in the units of the squared measurements."""
        return self._scale_penalty(self._differences.compute_penalty, image)

    def evaluate_penalty(self, image: Tensor) -> Tensor:
        """Return `compute_penalty`, on a CPU from a kernel that does not support `vmap`."""
        if not image.is_cpu:
            return self.compute_penalty(image)
        return self._scale_penalty(self._differences.linearize_penalty, image)

    def compute_loss(self, image: Tensor, misfit: Tensor) -> Tensor:
        """Return the differentiable objective for each pixel, for unit intensity and unit gain.

        `misfit` is |A x - y|^2 for `image`.
        """
        total = misfit / 2 + self.evaluate_penalty(image)
        return total / (self.gain * self.intensity_scale**2 * image.numel())
