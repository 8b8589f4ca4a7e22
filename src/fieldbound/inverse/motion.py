"""Tests for a translation of the object, or a change of phase, during an MRI scan.

Displaced readouts that are scattered over k-space disagree with their predictions from the other
readouts. A contiguous block of them does not, but the image becomes sparser when it is moved back.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from fieldbound.inverse.differences import to_planes
from fieldbound.inverse.fourier import compute_centered_fft, compute_centered_ifft
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.reconstructors import SparseReconstructor, TikhonovReconstructor

#: The candidate translations along each axis, in pixels.
READOUT_SHIFTS, BLOCK_SHIFTS = (-4, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4), (-4, -2, -1, 1, 2, 4)
#: At most this many readouts and samples are tested.
MAX_READOUT_COUNT, MAX_SAMPLE_COUNT = 256, 2**16
MIN_READOUT_LENGTH, SCALE_WINDOW = 16, 9
#: A readout is predictable if its correlation with the prediction has `MIN_Z_SCORE` at some
#: translation. It is displaced if that exceeds the z-score without translation by `MIN_Z_GAIN`.
MIN_Z_SCORE, MIN_Z_GAIN = 4.5, 2.0
#: Its phase is offset if that exceeds this angle in radians, and this many standard errors.
MIN_PHASE_OFFSET, MIN_PHASE_Z_SCORE = 0.12, 4.0
#: The folds of `hold_out_lines`, which keep the lines below this frequency in cycles per pixel.
LINE_STRIDE, LINE_FOLD_COUNT, MIN_HELD_OUT_FREQUENCY = 4, 2, 0.04
#: A block holds the frequencies along one axis above one of these, in cycles per sample.
BLOCK_EDGES = (-0.25, -0.16, -0.1, -0.06, -0.03, 0.0, 0.03, 0.06, 0.1, 0.16, 0.25)
#: Both blocks are this wide. Moving a narrower one cancels the ringing of partial Fourier sampling.
MIN_BLOCK_WIDTH = 0.14


class ReadoutCounts(NamedTuple):
    """The numbers of readouts: without and with a prediction, and with each disagreement."""

    unpredictable: int
    predictable: int
    displaced: int
    phase_offset: int


def compute_sample_frequencies(operator: LinearOperator) -> Tensor:
    """Return each sample's (..., spatial axes) frequency in cycles per pixel, without coils."""
    shape = operator.spatial_shape
    if isinstance(operator, NonCartesianSense):
        return (operator.trajectory / torch.tensor(shape)).float()
    axes = [(torch.arange(length) - length // 2) / length for length in shape]
    grid = torch.stack(torch.meshgrid(axes, indexing="ij"), -1)
    return grid.expand(*operator.measurement_shape[1:], -1)


def hold_out_lines(
    operator: LinearOperator, frequencies: Tensor, axis: int
) -> list[LinearOperator]:
    """Return operators that each lack one in `LINE_STRIDE` of the outer lines along `axis`."""
    radius = frequencies.norm(dim=-1).amin(axis, keepdim=True)
    is_outer = operator.mask.any(0).any(axis, keepdim=True) & (radius > MIN_HELD_OUT_FREQUENCY)
    indices = is_outer.flatten().cumsum(0).reshape(is_outer.shape) % LINE_STRIDE
    return [operator.restrict(~is_outer | (indices != fold)) for fold in range(LINE_FOLD_COUNT)]


def compare_readouts(products: Tensor, frequencies: Tensor) -> ReadoutCounts:
    """Count the readouts that fit their predictions better after a translation or a phase shift.

    Args:
        products: (..., samples). The sum over the coils of each measurement times the conjugate
            of its prediction without its own fold, or 0 if it is in no fold.
        frequencies: (..., samples, spatial axes).
    """
    products = products.reshape(-1, products.shape[-1])
    frequencies = frequencies.reshape(*products.shape, -1)
    indices = torch.nonzero((products != 0).sum(1) >= MIN_READOUT_LENGTH)[:, 0]
    if not len(indices):
        return ReadoutCounts(0, 0, 0, 0)
    count = min(MAX_READOUT_COUNT, math.ceil(MAX_SAMPLE_COUNT / products.shape[1]))
    indices = indices[torch.randperm(len(indices), generator=torch.Generator().manual_seed(0))]
    products, frequencies = products[indices[:count]], frequencies[indices[:count]]
    # Without these weights, the few samples nearest to the center would decide.
    scales = avg_pool1d(products.abs()[:, None], SCALE_WINDOW, 1, SCALE_WINDOW // 2)[:, 0]
    weights = (products.abs() / scales).nan_to_num(0)
    weights *= math.sqrt(2) / weights.norm(dim=1, keepdim=True)
    shifts = torch.tensor([*itertools.product(READOUT_SHIFTS, repeat=frequencies.shape[-1])])
    scores = torch.stack(
        [
            weight @ torch.cos(phase[:, None] + math.tau * points @ shifts.T)
            for weight, phase, points in zip(weights, products.angle(), frequencies, strict=True)
        ]
    )
    best, unmoved = scores.amax(1), scores[:, len(shifts) // 2]
    is_predictable = best > MIN_Z_SCORE
    terms = weights * products.sgn()
    sums = terms.sum(1)
    phase_stds = (terms * sums.sgn().conj()[:, None]).imag.norm(dim=1) / sums.abs()
    has_offset = sums.angle().abs() > (MIN_PHASE_Z_SCORE * phase_stds).clamp(min=MIN_PHASE_OFFSET)
    return ReadoutCounts(
        int((~is_predictable).sum()),
        int(is_predictable.sum()),
        int((is_predictable & (best > unmoved + MIN_Z_GAIN)).sum()),
        int((is_predictable & has_offset & (sums.abs() > MIN_Z_SCORE)).sum()),
    )


def measure_autofocus_gain(
    measurements: Tensor,
    operator: LinearOperator,
    image: Tensor,
    reconstructor: SparseReconstructor,
) -> float:
    """Return the fraction of a 2-D image's sparsity penalty that translating a block removes.

    A linear reconstruction selects the block and its translation, and a sparse one tests them.
    """
    planes = TikhonovReconstructor()(measurements, operator).reshape(-1, *operator.spatial_shape)
    spectrum = compute_centered_fft(planes[planes.abs().sum((1, 2)).argmax()], (-2, -1))
    sample_frequencies = compute_sample_frequencies(operator)
    grid = sample_frequencies.reshape(-1, *spectrum.shape, 2)[0]
    axis_frequencies = grid[:, :1, 0], grid[:1, :, 1]
    # The window removes Gibbs ringing, which a translation of the outermost block would cancel.
    derivatives = (grid.movedim(-1, 0) * torch.cos(math.pi * grid).prod(-1) * spectrum).contiguous()

    measured = sample_frequencies[operator.mask.any(0)]
    lowest, highest = measured.amin(0) + MIN_BLOCK_WIDTH, measured.amax(0) - MIN_BLOCK_WIDTH
    gradients = compute_centered_ifft(derivatives, (-2, -1))
    variations: dict[tuple, float] = {(): _compute_total_variation(to_planes(gradients, 0))}
    for axis, edge in itertools.product((0, 1), BLOCK_EDGES):
        if not lowest[axis] < edge < highest[axis]:
            continue
        block = compute_centered_ifft(derivatives * (axis_frequencies[axis] > edge), (-2, -1))
        moving, fixed = to_planes(block, 0), to_planes(gradients - block, 0)
        for shift_axis, shift in itertools.product((0, 1), BLOCK_SHIFTS):
            translated = moving.roll(-shift, 1 + shift_axis).add_(fixed)
            variations[axis, edge, shift_axis, shift] = _compute_total_variation(translated)
    if not (best := min(variations, key=variations.__getitem__)):
        return 0.0
    axis, edge, shift_axis, shift = best
    ramp = torch.exp(1j * math.tau * shift * axis_frequencies[shift_axis])
    corrected = measurements * torch.where(axis_frequencies[axis] > edge, ramp, 1)
    penalty = reconstructor.evaluate_penalty(reconstructor(corrected, operator))
    return float((1 - penalty / reconstructor.evaluate_penalty(image)).nan_to_num(0))


def _compute_total_variation(gradients: Tensor) -> float:
    """Return the sum of the pixels' norms, for real (components, rows, columns) `gradients`."""
    return float(gradients.square().sum(0).sqrt_().sum())
