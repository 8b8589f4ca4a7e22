"""The peak signal-to-noise ratio."""

import math


def compute_psnr(l2: float, sample_count: int, peak: float) -> float:
    """Return the PSNR in dB of an l2 error over `sample_count` values."""
    return 20 * math.log10(peak * math.sqrt(sample_count) / l2) if l2 > 0 else math.inf
