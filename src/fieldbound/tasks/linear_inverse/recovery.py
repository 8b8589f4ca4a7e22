"""The stored map of contrast recovery, and its summary. NumPy only."""

import numpy as np

#: The name of the map among a fit's arrays.
CONTRAST_RECOVERY = "contrast_recovery"
#: The features' default amplitude, as a fraction of the image's 99th percentile.
FEATURE_CONTRAST = 0.25
#: The map is summarized where the image exceeds this fraction of its 99th percentile.
FOREGROUND_FRACTION = 0.1
LOW_QUANTILE = 0.1


def summarize_recovery(recovery: np.ndarray, image: np.ndarray) -> tuple[float, float]:
    """Return the median and the `LOW_QUANTILE` of a map, outside the background of `image`."""
    magnitude = np.abs(image).max(-1)
    is_foreground = magnitude >= FOREGROUND_FRACTION * np.quantile(magnitude, 0.99)
    median, low = np.quantile(recovery[is_foreground], [0.5, LOW_QUANTILE])
    return float(median), float(low)


def describe_recovery(median: float, low: float, amplitude: float) -> str:
    """Return the answer's sentence on the result of `summarize_recovery`."""
    return (
        f"A feature 2 pixels wide and {amplitude:.3g} brighter than its surroundings is estimated "
        f"to keep {median:.0%} of that contrast at a typical position, and at least {low:.0%} at "
        f"{1 - LOW_QUANTILE:.0%} of positions."
    )
