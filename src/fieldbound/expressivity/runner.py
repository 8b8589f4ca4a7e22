"""Fit the paper's models. Each signal has its own study, so a run resumes from stored fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fieldbound.config import Recipe
from fieldbound.data.signal import Signal
from fieldbound.errors import InputError
from fieldbound.expressivity.network import HashGridNetwork
from fieldbound.models.base import ModelFamily
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.manifest import Manifest
from fieldbound.study.plan import LadderPlan
from fieldbound.study.runner import fit_ladder
from fieldbound.tasks.direct import DirectFitTask, SignalInputs


@dataclass(frozen=True)
class TrainedModel:
    """One trained field, whose output times `scale` plus `offset` approximates `signal`."""

    signal: Signal
    seed: int
    field: Any
    #: The L2 error divided by the L2 norm of the mean-centered signal.
    error: float
    scale: float
    offset: float

    @property
    def network(self) -> HashGridNetwork:
        """The field's encoding and MLP, on the field's domain."""
        margin = np.full(self.signal.domain.axis_count, self.field.margin)
        return HashGridNetwork(self.field.encoding, self.field.mlp, margin, 1 - margin)

    @property
    def grid(self) -> torch.Tensor:
        """The (vertices, 1) values of a single level of one feature."""
        return self.field.encoding.table[self.field.vertex_rows, None]


@dataclass(frozen=True)
class ExperimentRunner:
    """Fits models from each of `seeds`, in one study per signal under `directory`."""

    directory: Path
    seeds: Sequence[int]
    command: str = ""

    def fit_study(
        self, signal: Signal, family: ModelFamily, sizes: list[int], step_count: int | None
    ) -> tuple[StudyDirectory, str]:
        """Run the fits that are not yet stored, and return the study and the ladder's cache key."""
        study = StudyDirectory(self.directory / signal.name)
        manifest = Manifest(
            DirectFitTask.name, signal.name, signal.digest, signal.layout, signal.peak, self.command
        )
        SignalInputs(manifest, signal, truth=signal).prepare_inputs(study)
        study.replace_manifest(manifest)
        task, recipe = DirectFitTask(study, manifest), Recipe(steps=step_count)
        plan = LadderPlan(
            task, family, tuple(sizes), tuple(self.seeds), recipe, torch.device("cpu")
        )
        fit_ladder(plan, progress=False, trainer_options={})
        return study, plan.compute_key()

    def fit_models(
        self, signal: Signal, family: ModelFamily, size: int, step_count: int
    ) -> Iterator[TrainedModel]:
        """Yield one trained model of `size` for each seed."""
        study, key = self.fit_study(signal, family, [size], step_count)
        norm = float(np.linalg.norm(signal.values - signal.values.mean()))
        for seed in self.seeds:
            fit, field = study.get_fit(key, size, seed), family.build_seeded_field(size, seed)
            record = fit.read_record()
            if record is None or record.model is None or record.residual is None:
                raise InputError(f"{family.name} diverged on {signal.name} with seed {seed}")
            field.load_state_dict(
                {name: torch.from_numpy(fit.load_array(name)) for name in field.state_dict()}
            )
            scale, (offset,) = record.model["scale"], record.model["offset"]
            field.requires_grad_(False)
            yield TrainedModel(signal, seed, field, record.residual / norm, scale, offset)
