"""The LightningModule of the inverse tasks."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from fieldbound.data.signal import Signal
from fieldbound.inverse.bootstrap import BootstrapResult
from fieldbound.inverse.device_operators import has_device_form
from fieldbound.models.base import ModelFamily, Solver
from fieldbound.models.stacking import FieldStack
from fieldbound.tasks.linear_inverse.batched import BatchedRefiner
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.inputs import SIMULATION_PREFIX
from fieldbound.tasks.linear_inverse.objective import (
    BatchedTrainingData,
    MeasurementObjective,
    TrainingData,
)
from fieldbound.tasks.linear_inverse.problem import MEASUREMENTS
from fieldbound.tasks.linear_inverse.refinement import (
    GROUP_COUNT,
    STEPS_PER_GROUP,
    RegularizedLoss,
    SequentialRefiner,
)
from fieldbound.training.config import RunSpec, TrainingConfig
from fieldbound.training.direct import DirectFitModule
from fieldbound.training.module import DIVERGED_LOSS, FitResult

if TYPE_CHECKING:
    from fieldbound.tasks.linear_inverse.task import InverseTask

Refiner = SequentialRefiner | BatchedRefiner

#: The fold that validation fields never see, and their seed. The seed is fixed, so that a restart
#: gets the same result in any batch or job.
VALIDATION_FOLD, VALIDATION_SEED = 0, 0
#: Refinement continues while a step group lowers the validation loss by this fraction.
MIN_IMPROVEMENT = 5e-4
#: It also ends if the field lies further from the reconstruction than this fraction of that image's
#: error. A model that small improves its measured components only at the expense of the others.
MAX_RELATIVE_DISTANCE = 0.6


class FirstStageModule(DirectFitModule):
    """Fits fields to the reconstruction in `data`, or to its measurements by the plain loss."""

    def __init__(
        self,
        family: ModelFamily,
        runs: Sequence[RunSpec],
        config: TrainingConfig,
        data: TrainingData,
    ) -> None:
        image = Signal("", data.mapping.to_lattice(data.reconstruction), data.mapping.layout)
        super().__init__(family, runs, config, image)
        self.data = data
        if config.objective == "measurement":
            self.objective = MeasurementObjective(image, data)
            self.uses_minibatches = False

    @override
    def on_fit_start(self) -> None:
        if isinstance(self.objective, MeasurementObjective):
            self.objective.data = self.data.move_to_device(self.device)
        super().on_fit_start()

    @override
    def can_stack_fields(self) -> bool:
        needs_operator = isinstance(self.objective, MeasurementObjective)
        has_loss = not needs_operator or has_device_form(self.data.operator)
        return has_loss and super().can_stack_fields()

    @override
    def create_batched_solver(self, stack: FieldStack) -> Solver:
        if isinstance(self.objective, MeasurementObjective):
            self.objective.batched_data = BatchedTrainingData(self.data, self.device)
        return super().create_batched_solver(stack)

    @torch.no_grad()
    def render_image(self, index: int) -> Tensor:
        """Return the output of model `index` as the operator's image, on the CPU."""
        prediction = self.objective.render_prediction(self.fields[index].eval())
        return self.data.compose_image(torch.from_numpy(prediction))


class MeasurementModule(FirstStageModule):
    """Trains fields for an inverse problem, and scores them with the stored simulation.

    The objective `two_stage` fits the built-in reconstruction, and then descends the regularized
    measurement loss. Each size has a validation field, which is trained likewise without one fold
    of the measurements. Its held-out residual ends the descent, and enters the error estimate.
    """

    def __init__(
        self,
        family: ModelFamily,
        runs: Sequence[RunSpec],
        config: TrainingConfig,
        task: "InverseTask",
    ) -> None:
        layout, metadata = task.manifest.layout, task.metadata
        arrays = task.directory.map_inputs(task.manifest)
        operator = task.build_operator(layout, arrays, task.options)
        measurements = torch.from_numpy(arrays[MEASUREMENTS])
        mapping, bootstrap = ImageMapping(layout, metadata.crop), None
        if task.has_exact_residual:
            signal = torch.from_numpy(arrays["signal"])
            image = mapping.to_image(signal, operator.adjoint(measurements))
        else:
            simulation = {
                role.removeprefix(SIMULATION_PREFIX): array
                for role, array in arrays.items()
                if role.startswith(SIMULATION_PREFIX)
            }
            bootstrap = BootstrapResult.from_arrays(simulation, measurements, operator)
            image = bootstrap.image
        super().__init__(family, runs, config, TrainingData(operator, measurements, image, mapping))
        self.bootstrap, self.reconstruction_error = bootstrap, metadata.reconstruction_error or 0.0
        self.sizes = sorted({run.size for run in runs})
        #: One validation field for each of `sizes`.
        self.validation: FirstStageModule | None = None
        self.refiner: Refiner | None = None
        self.validation_refiner: Refiner | None = None
        if bootstrap is not None and config.objective != "image":
            training = bootstrap.training_operators[VALIDATION_FOLD]
            fold_image = bootstrap.fold_images[VALIDATION_FOLD]
            data = TrainingData(training, measurements * training.mask, fold_image, mapping)
            validation_runs = [RunSpec(size, VALIDATION_SEED) for size in self.sizes]
            self.validation = FirstStageModule(family, validation_runs, config, data)

    @property
    def first_stage_group_count(self) -> int:
        """The number of step groups before the refinement."""
        return super().group_count

    @property
    @override
    def group_count(self) -> int:
        return self.first_stage_group_count + (GROUP_COUNT if self.refiner else 0)

    @override
    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.validation is not None:
            self.validation.on_fit_start()
            if self.config.objective == "two_stage":
                self.refiner = self._create_refiner(self)
                self.validation_refiner = self._create_refiner(self.validation)

    def _create_refiner(self, module: FirstStageModule) -> Refiner:
        assert self.bootstrap is not None
        reconstructor, error = self.bootstrap.reconstructor, self.reconstruction_error
        if module.can_stack_fields() and has_device_form(module.data.operator):
            return BatchedRefiner(
                self.family, module.fields, module.data, reconstructor, module.objective, error
            )
        data = module.data.move_to_device(self.device)
        loss = RegularizedLoss(data, reconstructor, module.objective)
        return SequentialRefiner(module.fields, loss, error)

    @override
    def run_step_group(self, group_index: int, optimizer: torch.optim.Optimizer) -> list[float]:
        if group_index >= self.first_stage_group_count:
            return self._refine_fields(group_index - self.first_stage_group_count)
        if self.validation is not None:
            self.validation.run_step_group(group_index, optimizer)
        return super().run_step_group(group_index, optimizer)

    def _refine_fields(self, group_index: int) -> list[float]:
        """Run one group on each size whose validation field improves in it."""
        assert self.validation is not None and self.refiner is not None
        self.restore_best_weights()
        self.validation.restore_best_weights()
        losses, sizes = list(self.losses), self._refine_validation_fields(group_index)
        indices = [
            index
            for index, run in enumerate(self.runs)
            if run.size in sizes and losses[index] < DIVERGED_LOSS
        ]
        for index, loss in zip(indices, self.refiner.run_steps(indices), strict=True):
            losses[index] = loss
        return losses

    def _refine_validation_fields(self, group_index: int) -> list[int]:
        """Run one group, keep it where the held-out residual improves, and return those sizes."""
        bootstrap, validation, refiner = self.bootstrap, self.validation, self.validation_refiner
        assert bootstrap is not None and validation is not None and refiner is not None
        previous_losses, sizes = {}, []
        for index in range(len(self.sizes)):
            if refiner.get_step_count(index) == group_index * STEPS_PER_GROUP:
                image = validation.render_image(index)
                distance = float((image - validation.data.reconstruction).norm())
                if distance <= MAX_RELATIVE_DISTANCE * self.reconstruction_error:
                    previous_losses[index] = bootstrap.compute_validation_loss(
                        image, VALIDATION_FOLD
                    )
        refiner.run_steps(list(previous_losses))
        for index, previous_loss in previous_losses.items():
            loss = bootstrap.compute_validation_loss(
                validation.render_image(index), VALIDATION_FOLD
            )
            if loss < (1 - MIN_IMPROVEMENT) * previous_loss:
                sizes.append(self.sizes[index])
            else:
                refiner.revert_steps(index)
        return sizes

    @override
    def get_training_state(self) -> dict[str, Tensor]:
        state = super().get_training_state()
        if not state and 0 < self.completed_group_count < self.first_stage_group_count:
            return {}  # this family's solver cannot resume, so nothing is saved
        # Refined weights come last, so that they are restored over the solver's copy of them.
        parts = (
            {} if self.validation is None else {"validation": self.validation.get_training_state()}
        )
        for index, refiner in enumerate([self.refiner, self.validation_refiner]):
            parts[f"refiners.{index}"] = refiner.get_state() if refiner else {}
        for prefix, part in parts.items():
            state |= {f"{prefix}.{name}": tensor for name, tensor in part.items()}
        return state

    @override
    def compute_result(self, index: int) -> FitResult:
        result = super().compute_result(index)
        if self.bootstrap is None or not np.isfinite(result.prediction).all():
            return result
        step_count, fold_images = self.refiner.get_step_count(index) if self.refiner else 0, {}
        # A field that only compresses the reconstruction is scored more precisely without a fold.
        if self.validation is not None and (step_count or not self.refiner):
            self.validation.restore_best_weights()
            fold_image = self.validation.render_image(self.sizes.index(self.runs[index].size))
            if fold_image.isfinite().all():
                fold_images[VALIDATION_FOLD] = fold_image
        image = self.data.compose_image(torch.from_numpy(result.prediction))
        estimate = self.bootstrap.estimate_image_error(image, fold_images)
        score, arrays = self.data.mapping.convert_estimate(estimate)
        metadata = result.metadata | {"refinement_steps": step_count}
        return replace(result, metadata=metadata, score=asdict(score), arrays=arrays)
