"""Loading a region of interest from a mask."""

from dataclasses import replace
from typing import Any

import numpy as np

from fieldbound.data.conversion import convert_to_signal
from fieldbound.data.formats.loaded_array import LoadedArray
from fieldbound.data.formats.registry import get_source_name, read_source
from fieldbound.data.orientation import reorient_array
from fieldbound.data.signal import Layout, Signal
from fieldbound.errors import InputError


def _binarize_mask(mask: LoadedArray) -> np.ndarray:
    """Return where the mask is not zero, NaN, black, transparent or palette index 0."""
    is_inside = np.nan_to_num(mask.array) != 0
    if mask.palette_indices is not None:
        is_opaque = is_inside[..., -1] if is_inside.shape[-1] == 4 else True
        return (mask.palette_indices != 0) & is_opaque
    if not (mask.axes or "").endswith("c"):
        return is_inside
    if mask.axes != "yxc" or is_inside.shape[-1] not in (2, 4):
        return is_inside.any(-1)
    is_opaque = is_inside[..., -1]
    is_painted = is_opaque & is_inside[..., :-1].any(-1)
    return is_painted if is_painted.any() else is_opaque


def load_region(source: Any, layout: Layout, resolution: int | None = None) -> Signal:
    """Load a mask as a boolean signal on the sampling grid of `layout`.

    Args:
        source: A path or an array of the signal's shape, with or without its channels.
        layout: The signal's layout, after any resizing.
        resolution: The resolution to which the signal was resized, if it was.
    """
    name = get_source_name(source)
    if name.lower().endswith((".jpg", ".jpeg")):
        raise InputError(f"the roi {name} is a JPEG, whose zeros are not exact: use a PNG")
    mask = read_source(source, default_variable="roi")
    is_inside = _binarize_mask(mask)
    if (
        layout.channel_axis is not None
        and is_inside.ndim == len(layout.shape)
        and is_inside.shape[layout.channel_axis] == layout.domain.channel_count
    ):
        is_inside = is_inside.max(layout.channel_axis, keepdims=True)
    is_inside = reorient_array(
        f"the roi {name}", replace(mask, array=is_inside), layout
    ).array.squeeze()
    region = None
    if is_inside.ndim == layout.domain.axis_count:
        region = convert_to_signal(
            name, LoadedArray(is_inside, "zyx"[-is_inside.ndim :]), resolution
        )
    if region is None or region.domain.shape != layout.domain.shape:
        raise InputError(
            f"the roi {name} has shape {is_inside.shape}, but the signal has {layout.shape}"
        )
    is_inside = region.values >= 0.5
    if not is_inside.any():
        raise InputError(f"the roi {name} is empty")
    return Signal(name, is_inside.repeat(layout.domain.channel_count, -1), layout)
