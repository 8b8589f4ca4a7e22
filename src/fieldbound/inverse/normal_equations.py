"""Preconditioned conjugate gradients for (A^H A + R) x = b, with a circulant regularizer R."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fieldbound.inverse.differences import expand_channels
from fieldbound.inverse.fourier import apply_circulant
from fieldbound.inverse.operator import LinearOperator, TensorMap
from fieldbound.inverse.operators.coil_filter import CoilFilter
from fieldbound.inverse.stencil import Stencil

PROBE_COUNT = 4
#: A^H A counts as exactly circulant or diagonal below this relative squared residual.
EXACT_RESIDUAL = 1e-8
#: CG stops when the squared preconditioned residual has fallen by this factor.
CG_TOLERANCE = 1e-8


def _flatten_parts(values: Tensor) -> Tensor:
    """Return all real and imaginary parts, on which reductions are several times as fast."""
    return (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).flatten()


def compute_inner_product(first: Tensor, second: Tensor) -> float:
    """Return the real part of the inner product."""
    return float(torch.dot(_flatten_parts(first), _flatten_parts(second)))


def compute_energy(values: Tensor) -> float:
    """Return the squared l2 norm, accumulated in double precision."""
    parts = _flatten_parts(values).numpy(force=True)
    return float(np.einsum("i,i", parts, parts, dtype=float))


def interpolate_inverse_distance(
    values: Tensor, weights: Tensor, operator: LinearOperator
) -> Tensor:
    """Return Shepard's interpolation of an image. `values` are already multiplied by `weights`."""
    axes = operator.spatial_axes
    offsets = [torch.fft.fftfreq(n, 1 / n, dtype=torch.float64) for n in operator.spatial_shape]
    squared_distance = torch.stack(torch.meshgrid(offsets, indexing="ij")).square().sum(0)
    kernel = (squared_distance + 0.1) ** -(1 + len(offsets) / 2)
    transfer = expand_channels(torch.fft.fftn(kernel).real, operator).to(values.device)
    precise_values = values.to(torch.promote_types(values.dtype, torch.float64))
    totals = apply_circulant(transfer, weights.double(), axes)
    return (apply_circulant(transfer, precise_values, axes) / totals).nan_to_num().to(values.dtype)


class NormalOperator:
    """A^H A / gain, with a circulant or a diagonal approximation from random probes.

    Attributes:
        transfer: The circulant approximation's transfer function, unshifted.
        diagonal: A^H A / gain if that is diagonal, and otherwise None.
        is_circulant: Whether `transfer` is exact.
        apply_unscaled: The function for A^H A.
        gain: The typical nonzero eigenvalue of A^H A.
    """

    def __init__(self, operator: LinearOperator, device: torch.device) -> None:
        self.operator, self.apply_unscaled = operator, operator.build_normal_operator()
        axes, generator = operator.spatial_axes, torch.Generator().manual_seed(0)
        # Probes with a flat spectrum give the exact transfer function of a circulant operator.
        noise = torch.randn(PROBE_COUNT, *operator.shape, dtype=operator.dtype, generator=generator)
        spectra = torch.fft.fftn(noise.to(device), dim=axes).sgn()
        probes = torch.fft.ifftn(spectra, dim=axes, norm="ortho")
        probes = probes if operator.dtype.is_complex else probes.real.contiguous()
        responses = torch.stack([self.apply_unscaled(probe) for probe in probes])
        energy = compute_energy(responses)
        ratios = torch.fft.fftn(responses, dim=axes, norm="ortho") * spectra.conj()
        transfer = ratios.real.mean(0)
        self.is_circulant = compute_energy(ratios - transfer) < EXACT_RESIDUAL * energy
        diagonal = (responses * probes.conj()).real.sum(0) / (probes * probes.conj()).real.sum(0)
        is_diagonal = compute_energy(responses - diagonal * probes) < EXACT_RESIDUAL * energy
        if self.is_circulant:
            transfer = torch.where(transfer > 1e-5 * transfer.max(), transfer, 0)
        else:
            # The smoothed response magnitude bounds the diagonal in k-space, and has less variance.
            transfer = ratios.abs().mean(0)
            for axis in axes:
                transfer = (2 * transfer + transfer.roll(1, axis) + transfer.roll(-1, axis)) / 4
        # The median eigenvalue, weighted by itself, ignores both zeros and a dense k-space center.
        values = np.sort((diagonal if is_diagonal else transfer).numpy(force=True), None).clip(0)
        cumulative = values.cumsum(dtype=float)
        self.gain = float(values[np.searchsorted(cumulative, cumulative[-1] / 2)])
        self.transfer = transfer / self.gain
        self.diagonal = diagonal / self.gain if is_diagonal else None

    def __call__(self, image: Tensor) -> Tensor:
        """Return A^H A image / gain."""
        return self.apply_unscaled(image) * (1 / self.gain)


def _build_circulant(transfer: Tensor, operator: LinearOperator, axes: Sequence[int]) -> TensorMap:
    """Return the periodic filter of the operator's images along `axes`, by the fastest method."""
    if transfer.amin() == (gain := transfer.amax()):
        return lambda image: image * gain
    shape = operator.spatial_shape
    if operator.dtype.is_complex and axes == tuple(range(-len(shape), 0)):
        maps = torch.ones(1, 1, 1, *shape, dtype=operator.dtype, device=transfer.device)
        return CoilFilter(maps, transfer.expand(operator.shape).reshape(1, -1, *shape))
    return functools.partial(apply_circulant, transfer.to(torch.complex64), axes=axes)


class NormalEquations:
    """The system (A^H A / gain + R) x = b. Each solve starts from the previous solution.

    Args:
        normal: A^H A / gain.
        regularizer: R's transfer function over the spatial or all lattice axes, unshifted. R must
            have few taps, as finite differences do.
    """

    def __init__(self, normal: NormalOperator, regularizer: Tensor) -> None:
        operator, transfer = normal.operator, normal.transfer
        self._normal, axes = normal, operator.lattice_axes[-regularizer.ndim :]
        self._is_circulant = normal.is_circulant
        if operator.time_axis in axes:
            transfer, self._is_circulant = transfer.mean(operator.time_axis, keepdim=True), False
        self._regularizer, self._axes = regularizer.to(transfer.device), axes
        regularizer = expand_channels(self._regularizer, operator)
        total = transfer + regularizer
        self._apply_inverse = _build_circulant(torch.where(total > 0, 1 / total, 0), operator, axes)
        self._inverse_diagonal = None
        if normal.diagonal is not None and regularizer.mean() < normal.diagonal.max():
            self._inverse_diagonal = 1 / (normal.diagonal + regularizer.mean())
        self._solution: Tensor | None = None
        self._product = torch.zeros(())
        #: The latest search direction, its product with the matrix, and their inner product.
        self._previous_step: tuple[Tensor, Tensor, float] | None = None

    @functools.cached_property
    def _apply_regularizer(self) -> TensorMap:
        operator, regularizer = self._normal.operator, self._regularizer
        if regularizer.is_cpu and regularizer.amin() < regularizer.amax():
            return Stencil(regularizer, operator.shape, self._axes, operator.dtype)
        return _build_circulant(expand_channels(regularizer, operator), operator, self._axes)

    def compute_normal_product(self) -> Tensor:
        """Return A^H A / gain times the latest solution, which the iteration has tracked."""
        assert self._solution is not None
        if self._is_circulant:
            return self._normal(self._solution)
        return self._product - self._apply_regularizer(self._solution)

    def _apply_system(self, image: Tensor) -> Tensor:
        normal = self._normal
        return self._apply_regularizer(image).add_(
            normal.apply_unscaled(image), alpha=1 / normal.gain
        )

    def _apply_preconditioner(self, residual: Tensor) -> Tensor:
        if self._inverse_diagonal is not None:
            return residual * self._inverse_diagonal
        return self._apply_inverse(residual)

    def solve_system(self, right_side: Tensor, step_count: int) -> Tensor:
        """Return the solution after `step_count` steps, or exactly if the system is circulant."""
        if self._is_circulant:
            self._solution = self._apply_inverse(right_side)
            return self._solution
        if self._solution is None:
            self._solution = torch.zeros_like(right_side)
            if (diagonal := self._normal.diagonal) is not None:
                # Conjugate gradients would fill a mask's holes slowly.
                operator = self._normal.operator
                self._solution = interpolate_inverse_distance(right_side, diagonal, operator)
                self._product = self._apply_system(self._solution)
        solution, residual = self._solution.clone(), right_side - self._product
        if step_count > 1:
            self._previous_step = None
        elif self._previous_step is not None:
            # A single step stays conjugate to that of the previous solve, and corrects it first.
            _search_line(solution, residual, *self._previous_step)
        initial_energy = 0.0
        for _ in range(step_count):
            direction = self._apply_preconditioner(residual)
            energy = compute_inner_product(residual, direction)
            initial_energy = initial_energy or energy
            if energy <= CG_TOLERANCE * initial_energy:
                break
            if self._previous_step is not None:
                previous, product, curvature = self._previous_step
                direction.sub_(
                    previous, alpha=compute_inner_product(product, direction) / curvature
                )
            product = self._apply_system(direction)
            curvature = compute_inner_product(direction, product)
            if curvature <= 0:
                break
            self._previous_step = direction, product, curvature
            _search_line(solution, residual, *self._previous_step)
        self._solution, self._product = solution, right_side - residual
        return solution


def _search_line(
    solution: Tensor, residual: Tensor, direction: Tensor, product: Tensor, curvature: float
) -> None:
    """Move `solution` to the minimum along `direction`, and update `residual`, both in place."""
    step = compute_inner_product(direction, residual) / curvature
    solution.add_(direction, alpha=step)
    residual.sub_(product, alpha=step)
