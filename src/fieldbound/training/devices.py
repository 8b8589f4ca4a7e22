"""The device that `device=auto` selects for a ladder."""

import logging

import torch

from fieldbound.models.backends import INSTALL_COMMANDS, resolve_device
from fieldbound.models.base import ModelFamily
from fieldbound.training.config import TrainingConfig

CPU = torch.device("cpu")
#: A GPU needs seconds to start, so a fit that takes one core less than this stays on the CPU.
MIN_GPU_FIT_SECONDS = 8.0

log = logging.getLogger(__name__)


def estimate_fit_seconds(family: ModelFamily, config: TrainingConfig) -> float:
    """Estimate the CPU seconds of gradient descent in one fit; 0 for a least-squares solver.

    It depends on no size or seed, so that a ladder stays on its device when it is extended.
    """
    schedule, point_count = config.schedule, family.domain.point_count
    if config.objective != "measurement":
        if schedule.batch_size is None and config.uses_family_solver:
            return 0.0
        point_count = min(schedule.batch_size or point_count, point_count)
    return schedule.step_count * point_count * family.estimate_point_seconds()


def select_device(
    name: str, backend: str, family: ModelFamily, config: TrainingConfig
) -> torch.device:
    """Return the device `name`. `auto` is a working GPU for long fits, and otherwise the CPU."""
    if name != "auto":
        return resolve_device(name)
    is_long = estimate_fit_seconds(family, config) >= MIN_GPU_FIT_SECONDS
    if not (is_long or backend in INSTALL_COMMANDS) or not torch.cuda.is_available():
        return CPU
    try:
        return torch.device("cuda", torch.cuda.current_device())
    except RuntimeError as error:
        log.warning("CUDA does not start, so %s trains on the CPU: %s", family.name, error)
        return CPU
