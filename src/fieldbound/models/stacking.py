"""Fields of several sizes as one computation on one flat weight vector."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from typing_extensions import override

from fieldbound.models.base import compute_coordinates

#: The number of points at which every model is evaluated at once, on a whole sampling grid.
CHUNK_POINT_COUNT = 2**15


class FieldStack(ABC):
    """Independent fields of one family, whose parameters become views of `weights`.

    Methods take the weight vector as an argument, so that it can be an autograd leaf.

    Attributes:
        weights: Every parameter of every field, in order.
    """

    def __init__(self, fields: Sequence[Any]) -> None:
        self.fields = list(fields)
        self.parameters = [weight for field in fields for weight in field.parameters()]
        self.weights = parameters_to_vector([w.detach().contiguous() for w in self.parameters])
        vector_to_parameters(self.weights, self.parameters)

    def __len__(self) -> int:
        return len(self.fields)

    @abstractmethod
    def evaluate_points(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        """Return (models, m, channels) values, for (models, m, k) or shared (m, k) inputs."""

    def iterate_chunks(self, weights: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield (row slice, (models, rows, channels) values) over the flattened sampling grid."""
        domain = self.fields[0].domain
        for start in range(0, domain.point_count, CHUNK_POINT_COUNT):
            stop = min(start + CHUNK_POINT_COUNT, domain.point_count)
            points = compute_coordinates(
                torch.arange(start, stop, device=weights.device), domain.shape
            )
            yield slice(start, stop), self.evaluate_points(weights, points)

    def compute_penalty(self, weights: Tensor) -> Tensor | float:
        """Return the sum of the radiance fields' regularization terms."""
        return 0.0

    @torch.no_grad()
    def render(self, weights: Tensor) -> Tensor:
        """Return the (models, points, channels) values on the whole sampling grid."""
        return torch.cat([chunk for _, chunk in self.iterate_chunks(weights)], dim=1)

    @torch.enable_grad()
    def compute_grid_gradient(
        self, compute_losses: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the (models,) losses of `render`'s values, and the gradient of their sum."""
        values = self.render(self.weights).requires_grad_()
        losses = compute_losses(values)
        (upstream,) = torch.autograd.grad(losses.sum(), values)
        weights, gradient = self.weights.detach().requires_grad_(), torch.zeros_like(self.weights)
        # The fields are evaluated again, so that only one chunk's activations are in memory.
        for rows, chunk in self.iterate_chunks(weights):
            gradient += torch.autograd.grad(chunk, weights, upstream[:, rows])[0]
        return losses.detach(), gradient

    def compute_weight_owners(self) -> tuple[Tensor, Tensor]:
        """Return, for each weight, its model's index and its parameter's index in that model."""
        counts = torch.tensor([weight.numel() for weight in self.parameters])
        indices = torch.repeat_interleave(counts).int().to(self.weights.device)
        parameter_count = len(self.parameters) // len(self)
        return indices // parameter_count, indices % parameter_count


class _Caller(nn.Module):
    """Lets `functional_call` run any function of a field, and not only its `forward`."""

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def forward(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        return function(self.field, *inputs)


class PaddedStack(FieldStack):
    """The largest field under `torch.vmap`, with the other fields' parameters padded by zeros.

    Padding must leave a field's function unchanged, and buffers must have one shape at all sizes.
    """

    def __init__(self, fields: Sequence[Any]) -> None:
        super().__init__(fields)
        self.largest = max(fields, key=lambda field: sum(w.numel() for w in field.parameters()))
        self.caller = _Caller(self.largest)
        self.buffers = {
            f"field.{name}": torch.stack([field.get_buffer(name) for field in fields])
            for name, _ in self.largest.named_buffers()
        }
        self.shapes = {name: (len(self), *w.shape) for name, w in self.caller.named_parameters()}
        self.counts = [math.prod(shape) for shape in self.shapes.values()]
        positions = self._split_padded(torch.arange(sum(self.counts), device=self.weights.device))
        #: Each weight's index in the concatenation of the padded parameters.
        self.positions = torch.cat(
            [
                self._crop_padding(padded[index], weight.shape, field).flatten()
                for index, field in enumerate(fields)
                for weight, padded in zip(field.parameters(), positions.values(), strict=True)
            ]
        )

    def _crop_padding(self, padded: Tensor, shape: Sequence[int], field: Any) -> Tensor:
        """Return the entries of a padded parameter that hold `field`'s parameter of `shape`."""
        return padded[tuple(map(slice, shape))]

    def _split_padded(self, vector: Tensor) -> dict[str, Tensor]:
        parts = zip(self.shapes.items(), vector.split(self.counts), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}

    def pad_parameters(self, weights: Tensor) -> dict[str, Tensor]:
        """Return each parameter as (models, *its largest shape), under `field.` and its name."""
        padded = weights.new_zeros(sum(self.counts)).index_copy_(0, self.positions, weights)
        return self._split_padded(padded)

    def map_fields(
        self, function: Callable[..., Tensor], weights: Tensor, *inputs: Tensor
    ) -> Tensor:
        """Return `function(field, *inputs)` for every field, along a new first axis."""

        def call_function(tensors: dict[str, Tensor], *arguments: Tensor) -> Tensor:
            return functional_call(self.caller, tensors, (function, *arguments))

        input_axes = (0, *(0 if tensor.ndim == 3 else None for tensor in inputs))
        tensors = self.pad_parameters(weights) | self.buffers
        return torch.vmap(call_function, input_axes)(tensors, *inputs)

    @override
    def evaluate_points(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        return self.map_fields(lambda field, *arguments: field(*arguments), weights, *inputs)


class SequentialStack(FieldStack):
    """A loop over the fields, for fused kernels that take one model at a time."""

    @override
    def evaluate_points(self, weights: Tensor, *inputs: Tensor) -> Tensor:
        parts, outputs = iter(weights.split([w.numel() for w in self.parameters])), []
        for index, field in enumerate(self.fields):
            tensors = {name: next(parts).view_as(w) for name, w in field.named_parameters()}
            arguments = tuple(tensor[index] if tensor.ndim == 3 else tensor for tensor in inputs)
            outputs.append(functional_call(field, tensors, arguments))
        return torch.stack(outputs)
