"""Direct fits of Fourier feature networks on large signals, with a sublattice as each minibatch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fieldbound.models.backends import is_accelerator
from fieldbound.models.ffn.field import FFNField
from fieldbound.models.ffn.solver import WideNetworkSolver
from fieldbound.models.ffn.sublattices import split_values
from fieldbound.models.ffn.transform import SublatticeTransform
from fieldbound.models.schedule import Schedule


class SublatticeSolver(WideNetworkSolver):
    """Adam on the sublattices of `transform`, in a new random order for each epoch.

    Each model has its own order. With a common one, restarts would have the same optimization noise
    at the network's frequencies, where `periodogram` would read it as the signal.
    """

    def __init__(
        self,
        models: Sequence[FFNField],
        target: Tensor,
        schedule: Schedule,
        transform: SublatticeTransform,
    ) -> None:
        super().__init__(models, target, schedule)
        self.transform, lattice = transform, transform.lattice
        self.targets = split_values(lattice, target)
        self.masks = split_values(lattice, torch.ones_like(target[..., :1], dtype=torch.bool))
        self.orders = torch.from_numpy(
            np.column_stack(
                [np.random.default_rng(m.order_seed).permutation(len(self.masks)) for m in models]
            )
        )
        widths = torch.tensor([model.hidden.out_features for model in models])
        self.unit_models = torch.repeat_interleave(widths).to(target.device)
        self.is_batched = is_accelerator(target.device)
        if self.is_batched:
            output_count, unit_count = self.output_weight.shape
            self.blocks = [(slice(0, unit_count), slice(0, output_count))]
        else:  # One model at a time skips the output layer's zeros, and needs less memory.
            self.blocks = self.model_blocks
        max_width = max(units.stop - units.start for units, _ in self.blocks)
        self.hidden = target.new_empty(max_width, lattice.batch_size)
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]
        self.residual = target.new_empty(len(self.output_bias), lattice.batch_size)

    def compute_gradients(self, offset_indices: Tensor) -> None:
        """Store the residuals r in `residual`, and the gradients of |r|^2 / 2.

        Args:
            offset_indices: The index of each model's sublattice.
        """
        transform, channel_count = self.transform, self.targets.shape[1]
        model_phasors = transform.compute_phasors(self.models[0].features, offset_indices)
        weight_gradient, bias_gradient, output_gradient, output_bias_gradient = self.gradients
        for units, outputs in self.blocks:
            chunks = transform.split_units(units)
            hidden = self.hidden[: units.stop - units.start]
            parts = hidden.split([chunk.stop - chunk.start for chunk in chunks])
            residual = self.residual[outputs].copy_(self.output_bias[outputs, None])
            models = slice(outputs.start // channel_count, outputs.stop // channel_count)
            indices = offset_indices[models]
            # Several models in a block are also one chunk.
            phasors = model_phasors[self.unit_models if self.is_batched else models]
            for chunk, part in zip(chunks, parts, strict=True):
                sums = transform.compute_sums(self.hidden_weight[chunk], phasors)
                torch.add(sums, self.hidden_bias[chunk, None], out=part).relu_()
                residual.addmm_(self.output_weight[outputs, chunk], part)
            target, mask = (
                values.index_select(0, indices) for values in (self.targets, self.masks)
            )
            residual.view_as(target).sub_(target).mul_(mask)
            for chunk, part in zip(chunks, parts, strict=True):
                output_gradient[outputs, chunk] = residual @ part.T
                gradient = torch.ops.aten.threshold_backward(
                    self.output_weight[outputs, chunk].T @ residual, part, 0
                )
                bias_gradient[chunk] = gradient.sum(1)
                weight_gradient[chunk] = transform.compute_weight_gradient(gradient, phasors)
        output_gradient.mul_(self.output_mask)
        torch.sum(self.residual, 1, out=output_bias_gradient)

    def run_step(self, step: int, offset_indices: Tensor) -> None:
        """Update each model on its sublattice."""
        self.compute_gradients(offset_indices)
        self.apply_gradients(self.gradients, step)

    def run_steps(self, group_index: int) -> list[float]:
        """Run one step group, and return each model's mean squared error on its last batch."""
        ranks = replace(self.schedule, batch_size=1).sample_batches(group_index, len(self.masks))
        offsets = self.orders[ranks[:, 0]].to(self.targets.device)
        for step, indices in zip(self.schedule.get_group_steps(group_index), offsets, strict=True):
            self.run_step(step, indices)
        losses = self.residual.square().view(len(self.models), -1).mean(1)
        return (losses / self.masks[offsets[-1]].float().mean((1, 2))).tolist()
