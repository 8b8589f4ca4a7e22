"""The denoising task: every sample is measured, with noise."""

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import Signal
from fieldbound.errors import InputError
from fieldbound.tasks.linear_inverse.options import SimulationOptions
from fieldbound.tasks.linear_inverse.restoration import IdentityTask


class DenoiseTask(IdentityTask):
    """y = x + noise."""

    name = "denoise"
    options_type = SimulationOptions
    default_noise_fraction = 0.05

    @classmethod
    @override
    def read_operator_arrays(
        cls, options: SimulationOptions, data: Signal
    ) -> dict[str, np.ndarray]:
        if options.noise == 0:
            raise InputError("noise must be greater than 0 for task=denoise; got 0. See task=fit")
        return {}
