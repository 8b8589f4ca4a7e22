"""A model family defined by the user's own `nn.Module`."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer
from typing_extensions import override

from fieldbound.data.signal import Domain
from fieldbound.errors import InputError
from fieldbound.models.base import Field, ModelFamily
from fieldbound.models.fingerprint import OperationHasher
from fieldbound.models.schedule import Schedule

PROBE_POINT_COUNT = 5
#: The fingerprint covers the first size with each of these parameter counts, up to that of d*.
PROBE_PARAMETER_COUNTS = tuple(200 * 3**exponent for exponent in range(9))
#: The fields of `Schedule` in the fingerprint. They are listed, so that a new field changes no key.
_get_hashed_settings = attrgetter(
    *("step_count", "learning_rate", "batch_size", "warm_up_fraction"),
    *("betas", "eps", "weight_decay"),
)

#: What `ModuleFamily.create_optimizer` may return.
Optimizers = Optimizer | Sequence[Optimizer] | None


def count_trainable_parameters(module: nn.Module) -> int:
    """Return the number of trainable real scalars in `module`; a complex weight counts as two."""
    return sum(
        weight.numel() * (2 if weight.is_complex() else 1)
        for weight in module.parameters()
        if weight.requires_grad
    )


def _convert_complex_to_real(module: nn.Module) -> list[str]:
    """Replace complex parameters and buffers by real (..., 2) tensors, and return their names.

    Tied tensors stay tied, and are listed under one name.
    """
    tensors = dict(module.named_parameters(remove_duplicate=False)) | dict(
        module.named_buffers(remove_duplicate=False)
    )
    names, replacements = [], {}
    for name, tensor in tensors.items():
        if not tensor.is_complex():
            continue
        if tensor not in replacements:
            parts = torch.stack([tensor.detach().real, tensor.detach().imag], dim=-1)
            if isinstance(tensor, nn.Parameter):
                parts = nn.Parameter(parts, tensor.requires_grad)
            replacements[tensor] = parts
            names.append(name)
        owner_name, _, attribute = name.rpartition(".")
        setattr(module.get_submodule(owner_name), attribute, replacements[tensor])
    return names


class ModuleField(Field):
    """A user's module as a field.

    Complex parameters and buffers are held as real tensors with a last axis of (real, imaginary),
    because fused Adam, flat weight vectors and model files need real tensors. The module sees
    complex tensors during `forward`.
    """

    def __init__(
        self,
        domain: Domain,
        module: nn.Module,
        optimizer_factory: Callable[[nn.Module, float], Optimizers] | None = None,
    ) -> None:
        super().__init__(domain)
        self.module, self.optimizer_factory = module, optimizer_factory
        self.complex_names = _convert_complex_to_real(module)

    def create_optimizers(self, learning_rate: float) -> list[Optimizer]:
        """Return the user's validated optimizers for the module; none if the default applies."""
        result = self.optimizer_factory and self.optimizer_factory(self.module, learning_rate)
        if result is None:
            return []
        optimizers = list(result) if isinstance(result, Sequence) else [result]
        for optimizer in optimizers:
            if not isinstance(optimizer, Optimizer):
                raise InputError(
                    "create_optimizer must return a torch optimizer or a flat list of them, and "
                    f"no scheduler; got an item of type {type(optimizer).__name__}"
                )
            try:
                inspect.signature(optimizer.step).bind()
            except TypeError:
                raise InputError(
                    f"create_optimizer returned {type(optimizer).__name__}, whose step needs a "
                    "closure; expected an optimizer that steps on the stored gradients"
                ) from None
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        optimized = [id(weight) for group in groups for weight in group["params"]]
        for name, weight in self.module.named_parameters():
            if weight.requires_grad and (count := optimized.count(id(weight))) != 1:
                raise InputError(
                    f"create_optimizer puts the parameter {name} in {count} groups; expected 1, "
                    "unless its requires_grad is false"
                )
        return optimizers

    @override
    def forward(self, points: Tensor) -> Tensor:
        if not self.complex_names:
            return self.module(points)
        buffers = dict(self.module.named_buffers())
        parts = dict(self.module.named_parameters()) | buffers
        # Not `view_as_complex`, which fails on a view at an odd offset of a flat weight vector.
        tensors = {name: torch.complex(*parts[name].unbind(-1)) for name in self.complex_names}
        values = functional_call(self.module, tensors, (points,))
        for name in self.complex_names:
            if name in buffers:  # The module may have updated it, as batch normalization does.
                buffers[name].copy_(torch.view_as_real(tensors[name].detach()))
        return values


@dataclass(frozen=True)
class ModuleFamily(ModelFamily):
    """Base class of a user's family: a subclass defines `name` and `module`.

    Attributes:
        steps: Number of optimizer steps.
        rate: Peak learning rate.
        batch: Number of points in a minibatch.
    """

    steps: int = 3000
    rate: float = 1e-3
    batch: int = 1024

    knob = "size"
    paper_constant = None

    @abstractmethod
    def module(self, size: int, axes: int, channels: int) -> nn.Module:
        """Build a model that maps (m, axes) points in [0, 1] to real (m, channels) values.

        Args:
            size: At least 1. The parameter count must not decrease as it grows.
            axes: Number of input coordinates.
            channels: Number of output values at each point.
        """

    def create_optimizer(self, module: nn.Module, rate: float) -> Optimizers:
        """Return the optimizer of one model, or a list of them; None for the default, Adam.

        Each parameter group's `lr` is its peak, which the schedule's warm-up and decay multiply.

        Args:
            module: A result of `module`, with complex parameters as real (..., 2) tensors.
            rate: The peak learning rate: the field `rate`, unless `recipe.rate` replaces it.
        """
        return None

    @override
    def build_field(self, size: int) -> ModuleField:
        module = self.module(size, self.domain.axis_count, self.domain.channel_count)
        return ModuleField(self.domain, module, self.create_optimizer)

    @override
    def count_parameters(self, size: int) -> int:
        return _count_parameters(self, size)

    @property
    def exact_size(self) -> int:
        """The assumed size of d*: the first with two parameters for each sample."""
        return self._find_first_size(2 * self.domain.sample_count)

    @property
    @override
    def unverified_assumptions(self) -> tuple[str, ...]:
        return ("assumed d*", "monotonicity")

    @override
    def get_paper_schedule(self) -> Schedule:
        return Schedule(self.steps, self.rate)

    @override
    def get_fast_schedule(self) -> Schedule:
        return Schedule.create_minibatch(
            self.steps, self.rate, self.batch, warm_up=0.05, weight_decay=0
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of both schedules and of the operations that build, run and step some sizes.

        It covers only what a subclass defines, so that a new fieldbound reuses the stored fits.
        """
        max_count = max(2 * self.domain.sample_count, PROBE_PARAMETER_COUNTS[0])
        sizes = {self._find_first_size(min(count, max_count)) for count in PROBE_PARAMETER_COUNTS}
        hasher = OperationHasher()
        for schedule in (self.get_fast_schedule(), self.get_paper_schedule()):
            hasher.digest.update(repr(_get_hashed_settings(schedule)).encode())
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
            for size in sorted(sizes):
                self._probe_model(size, hasher)
                self._probe_optimizers(size, hasher)
        return hasher.digest.hexdigest()[:32]

    def _probe_model(self, size: int, hasher: OperationHasher) -> None:
        """Build and run the model of `size` under `hasher`, and validate its output."""
        torch.default_generator.manual_seed(0)
        with hasher:
            points = torch.rand(PROBE_POINT_COUNT, self.domain.axis_count)
            module = self.module(size, self.domain.axis_count, self.domain.channel_count)
            module.train()(points)
            values = module.eval()(points)
        expected_shape = (PROBE_POINT_COUNT, self.domain.channel_count)
        if values.shape != expected_shape or values.is_complex():
            raise InputError(
                f"{self.name}'s module maps points of shape {tuple(points.shape)} to "
                f"{tuple(values.shape)} {values.dtype}; expected real values of shape "
                f"{expected_shape}"
            )
        # The hasher sees neither a seed that the module sets nor a custom backward pass.
        hasher.digest.update(f"{torch.initial_seed()} {self.count_parameters(size)}".encode())
        if values.requires_grad:
            values.sum().backward()
            gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
            hasher.digest.update(f"{sum(float(g.abs().sum()) for g in gradients):.2g}".encode())

    def _probe_optimizers(self, size: int, hasher: OperationHasher) -> None:
        """Hash the settings and one step of the user's optimizers, if there are any."""
        field = self.build_field(size)
        names = {weight: name for name, weight in field.named_parameters()}
        for optimizer in field.create_optimizers(self.rate):
            for group in optimizer.param_groups:
                settings = {k: v for k, v in group.items() if not callable(v)}
                settings["params"] = [names.get(weight) for weight in group["params"]]
                hasher.digest.update(f"{type(optimizer).__name__} {settings}".encode())
                for weight in group["params"]:
                    # The hasher reads the values, and random ones may differ between hosts.
                    weight.data, weight.grad = torch.ones_like(weight), torch.ones_like(weight)
            with hasher:
                optimizer.step()


@cache
def _count_parameters(family: ModuleFamily, size: int) -> int:
    with torch.device("meta"):
        return count_trainable_parameters(family.build_field(size))
