"""Loading a further array of a command in the axes, orientation and units of the first one."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fieldbound.data.conversion import convert_to_signal
from fieldbound.data.load import read_signal_source
from fieldbound.data.orientation import reorient_array
from fieldbound.data.signal import Layout, Signal, SourceFormat
from fieldbound.errors import InputError

#: A scale is chosen if every other one misses the reference's RMS by this multiple, in decibels.
MIN_MISMATCH_RATIO = 2


def load_matching_signal(
    source: Any,
    reference: Signal | Layout,
    resolution: int | None = None,
    grey: bool = False,
    axes: str | None = None,
    variable: str | None = None,
    remove_offset: bool = False,
    default_variable: str | None = None,
) -> Signal:
    """Read a signal that is compared with `reference`. The caller checks its shape.

    `reference` is the command's first signal, or only its layout if its values are unknown.
    `load_signal` describes the other arguments. `axes` applies only if the format declares none.
    """
    layout = reference.layout if isinstance(reference, Signal) else reference
    reference_format = SourceFormat(layout.shape, layout.channel_axis)
    if isinstance(reference, Signal):
        reference_format = _get_source_format(reference)
    name, loaded, resolution = read_signal_source(
        source, resolution, axes, variable, default_variable
    )
    loaded = reorient_array(name, loaded, layout)
    if loaded.axes is None and loaded.array.shape == reference_format.shape:
        loaded = replace(loaded, axes=reference_format.name_axes())
    signal = convert_to_signal(name, loaded, resolution, grey, remove_offset)
    if isinstance(reference, Signal):
        signal = _match_units(signal, reference)
        return signal.align_offset(layout) if signal.domain == layout.domain else signal
    if loaded.array.dtype.kind in "iu" and loaded.full_scale == 1 and loaded.array.max() > 1:
        return _multiply_values(signal, 1 / layout.full_scale)
    return signal


def _get_source_format(signal: Signal) -> SourceFormat:
    layout = signal.layout
    return signal.source_format or SourceFormat(layout.shape, layout.channel_axis)


def _compute_rms(signal: Signal) -> float:
    values = signal.values + np.array(signal.layout.offset or 0, np.float32)
    return math.sqrt(np.square(values, dtype=float).mean())


def _match_units(signal: Signal, reference: Signal) -> Signal:
    reference_format = _get_source_format(reference)
    if len(_list_scales(signal, reference_format)) == 1:
        return signal
    rms, reference_rms = _compute_rms(signal), _compute_rms(reference)
    return convert_units(signal, rms, reference.name, reference_format, reference_rms)


def _list_scales(signal: Signal, reference_format: SourceFormat) -> set[float]:
    """Return the factors that may lead from the units of `signal` to those of the reference.

    An image file is divided by its full scale and an array is not, so the two may share their
    stored values or their fractions of the full scale.
    """
    source_format = _get_source_format(signal)
    return {
        1.0,
        source_format.full_scale / reference_format.full_scale,
        reference_format.implied_full_scale / source_format.implied_full_scale,
    }


def convert_units(
    signal: Signal,
    rms: float,
    reference_name: str,
    reference_format: SourceFormat,
    reference_rms: float,
) -> Signal:
    """Return `signal` at the scale, of those that the formats admit, that fits the reference.

    Args:
        signal: The signal to convert.
        rms: The RMS of its values, or of its simulated measurements.
        reference_name: The name of the first signal, or of the measurements.
        reference_format: How that is stored.
        reference_rms: The RMS of its values.
    """
    scales = _list_scales(signal, reference_format)
    if len(scales) == 1 or rms == 0 or reference_rms == 0:
        return signal
    mismatches = sorted((abs(math.log(scale * rms / reference_rms)), scale) for scale in scales)
    (smallest, scale), (second_smallest, _) = mismatches[:2]
    if MIN_MISMATCH_RATIO * smallest > second_smallest:
        raise InputError(
            f"the units of {signal.name} and {reference_name} are ambiguous: as read, they differ "
            f"by a factor of {rms / reference_rms:.3g}. Save both as floats in one unit"
        )
    return _multiply_values(signal, scale)


def _multiply_values(signal: Signal, scale: float) -> Signal:
    if scale == 1:
        return signal
    layout, peak = signal.layout, signal.declared_peak
    if layout.offset is not None:
        layout = replace(layout, offset=[scale * offset for offset in layout.offset])
    values = np.multiply(signal.values, scale, dtype=float).astype(np.float32)
    return replace(
        signal, values=values, layout=layout, declared_peak=None if peak is None else scale * peak
    )
