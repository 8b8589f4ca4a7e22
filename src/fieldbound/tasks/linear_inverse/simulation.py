"""Reading the known images of an inverse task, and simulating their measurements."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fieldbound.config import Source
from fieldbound.data.load import is_default_source, load_signal
from fieldbound.data.matching import load_matching_signal
from fieldbound.data.region import load_region
from fieldbound.data.signal import Layout, Signal
from fieldbound.data.synthetic import BUILTIN_SIGNALS
from fieldbound.errors import InputError
from fieldbound.tasks.linear_inverse.options import InverseOptions, SimulationOptions

if TYPE_CHECKING:
    from fieldbound.inverse.operator import LinearOperator

NOISE_SEED = 1


def is_simulated(options: SimulationOptions) -> bool:
    """Return whether `data` is an image: with `simulate`, or if it is absent or built in."""
    data = options.data
    is_builtin = isinstance(data, str) and data in BUILTIN_SIGNALS and not Path(data).is_file()
    return options.simulate or data is None or is_builtin


def load_image(
    source: Source,
    options: InverseOptions,
    layout: Layout | None = None,
    reference: Signal | None = None,
) -> Signal:
    """Read an image to simulate from or to compare with, in `layout` and `reference`'s units.

    Without `layout`, `source` is the command's `data`, and a dominant offset is removed from it.
    """
    keys = options.model_dump(include={"resolution", "grey", "axes"})
    keys |= {"default_variable": options.variable, "remove_offset": True}
    if layout is None:
        is_axes_shared = options.truth is not None
        signal = load_signal(
            source, variable=options.variable, is_axes_shared=is_axes_shared, **keys
        )
    else:
        # An offset is aligned below, after the channels have been checked.
        target = layout if reference is None or layout.offset is not None else reference
        signal = load_matching_signal(source, target, **keys)
    is_complex = layout is not None and layout.is_complex
    if is_default_source(source, "phantom") and not is_complex:  # it has an MRI image's phase
        magnitude = signal.layout.compute_magnitude(signal.values)
        signal = Signal(signal.name, magnitude, Layout(signal.layout.shape))
    if layout is None:
        return signal
    if is_complex and signal.domain.channel_count == 1:
        values = np.concatenate([signal.values, np.zeros_like(signal.values)], axis=-1)
        offset = None if signal.layout.offset is None else [*signal.layout.offset, 0]
        complex_layout = replace(signal.layout, is_complex=True, offset=offset)
        signal = replace(signal, values=values, layout=complex_layout)
    if signal.layout.is_complex and not is_complex:
        raise InputError(f"{signal.name} is complex, and the operator takes a real image")
    if signal.domain != layout.domain:
        raise InputError(
            f"{signal.name} has shape {signal.layout.shape}, but the operator takes "
            f"{layout.shape}: see resolution= and grey="
        )
    return replace(signal.align_offset(layout), layout=layout)


def load_references(
    options: InverseOptions,
    layout: Layout,
    simulated_image: Signal | None = None,
    observed: Signal | None = None,
) -> tuple[Signal | None, Signal | None]:
    """Return the ground truth, by default `simulated_image`, and the region of interest.

    The truth gets the units of `simulated_image`, or else of `observed`, a measured image.
    """
    truth = (
        simulated_image
        if options.truth is None
        else load_image(options.truth, options, layout, simulated_image or observed)
    )
    roi = None if options.roi is None else load_region(options.roi, layout, options.resolution)
    return truth, roi


def simulate_measurements(operator: "LinearOperator", image: Signal, noise: float) -> np.ndarray:
    """Return the measurements of `image`, with white noise of standard deviation `noise`."""
    import torch

    array = np.ascontiguousarray(image.layout.from_lattice(image.values)).reshape(operator.shape)
    with torch.no_grad():
        measurements = operator(torch.from_numpy(array))
    generator = torch.Generator().manual_seed(NOISE_SEED)
    return (measurements + noise * operator.sample_noise(generator)).numpy()
