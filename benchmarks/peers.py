"""Time our hash-grid fit beside other ones, which get our schedule and our standardized target.

    python benchmarks/peers.py FILE

The peers are torch with each corner's index and weight cached, eager and compiled, and Dr.Jit if it
is installed. Every side fits the standard ladder with two restarts. Compilation is not counted.
"""

import itertools
import sys
import time
from importlib.util import find_spec

import numpy as np
import paper_recipe
import torch
from ladders import RATIOS, time_ladder
from torch import Tensor, nn
from typing_extensions import override

from fieldbound.data.load import load_signal
from fieldbound.models.ngp.family import NGP
from fieldbound.models.ngp.hash_encoding import HashGrid
from fieldbound.models.schedule import Schedule
from fieldbound.training.image_objective import ImageObjective

RESTART_COUNT = 2


def iterate_steps(schedule: Schedule, point_count: int, device="cpu"):
    """Yield each step's learning rate and batch indices."""
    for group_index in range(schedule.step_group_count):
        learning_rates = map(schedule.get_learning_rate, schedule.get_group_steps(group_index))
        yield from zip(
            learning_rates,
            schedule.sample_batches(group_index, point_count).to(device),
            strict=True,
        )


class CachedEncoding(nn.Module):
    """A hash encoding of fixed points, with precomputed corner indices and weights."""

    def __init__(self, grid: HashGrid, points: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(grid.parameter_count // 2, 2).uniform_(-1e-4, 1e-4))
        corners = torch.tensor(list(itertools.product((0, 1), repeat=grid.axis_count)))
        scales, resolutions, offsets, hashed = map(torch.from_numpy, grid.levels)
        position = points[:, None, None] * scales[:, None, None] + 0.5
        vertex = position.long() + corners
        hash_terms = vertex * torch.tensor(paper_recipe.HASH_PRIMES[: grid.axis_count])
        dense = (vertex * resolutions[:, None, None] ** torch.arange(grid.axis_count)).sum(-1)
        index = torch.where(
            hashed[:, None], torch.tensor(np.bitwise_xor.reduce(hash_terms.numpy(), -1)), dense
        )
        self.index = offsets[:-1, None] + index % offsets.diff()[:, None]
        self.weight = torch.where(corners == 1, position.frac(), 1 - position.frac()).prod(-1)

    @override
    def forward(self, batch: Tensor) -> Tensor:
        index, weight = self.index.index_select(0, batch), self.weight.index_select(0, batch)
        rows = self.table.index_select(0, index.flatten()).view(*index.shape, 2)
        return (rows * weight[..., None]).sum(2).flatten(1)


def compute_squared_error(model: nn.Module, batch: Tensor, target: Tensor) -> Tensor:
    """Return the sum of squared errors at the indices `batch`."""
    return (model(batch) - target[batch]).square().sum()


def create_torch_fit(encoding: type[nn.Module], compute_loss=compute_squared_error):
    """Return a function that trains an `encoding` and returns its sum of squared errors."""

    def fit_encoding(grid: HashGrid, objective: ImageObjective, schedule: Schedule) -> float:
        device, point_count = objective.target.device, len(objective.target)
        model = nn.Sequential(
            encoding(grid, objective.points), paper_recipe.build_decoder(grid.output_width, 64)
        )
        adam = schedule.create_optimizer(model.to(device).parameters())
        for learning_rate, batch in iterate_steps(schedule, point_count, device):
            adam.param_groups[0]["lr"] = learning_rate
            compute_loss(model, batch, objective.target).backward()
            adam.step()
            adam.zero_grad()
        with torch.no_grad():
            return float(
                compute_squared_error(
                    model, torch.arange(point_count, device=device), objective.target
                )
            )

    return fit_encoding


def fit_with_drjit(grid: HashGrid, objective: ImageObjective, schedule: Schedule) -> float:
    """Train Dr.Jit's hash grid with a frozen step, and return the sum of squared errors."""
    import drjit as dr
    from drjit.llvm.ad import ArrayXf, Float, TensorXf, UInt32
    from drjit.opt import Adam

    dr.set_thread_count(torch.get_num_threads())
    rng = dr.rng(seed=int(torch.randint(2**31, ())))
    encoding_options = {"n_levels": grid.level_count, "hashmap_size": 2**grid.log2_table_size}
    encoding_options |= {
        "base_resolution": grid.base_resolution,
        "per_level_scale": grid.growth_factor,
    }
    encoding = dr.nn.HashGridEncoding(
        Float, grid.axis_count, rng=rng, torchngp_compat=True, **encoding_options
    )
    layers = (
        TensorXf(np.atleast_2d(w.detach().numpy()))
        for w in paper_recipe.build_decoder(grid.output_width, 64).parameters()
    )
    adam = Adam(
        schedule.learning_rate,
        dict(zip(("table", "w1", "b1", "w2", "b2"), (encoding.params, *layers), strict=True)),
        beta_1=schedule.betas[0],
        beta_2=schedule.betas[1],
        epsilon=schedule.eps,
    )
    data = [Float(c.contiguous().numpy()) for c in (*objective.points.T, objective.target[:, 0])]

    def compute_loss(adam: Adam, data: list[Float], batch: UInt32) -> Float:
        *point, target = (dr.gather(Float, column, batch) for column in data)
        encoding.data = adam["table"]
        features = TensorXf(ArrayXf(*encoding(point)))
        hidden = dr.maximum(adam["w1"] @ features + dr.reshape(adam["b1"], (64, 1)), 0)
        return dr.sum(dr.square((adam["w2"] @ hidden + adam["b2"]).array - target))

    @dr.freeze
    def run_step(adam: Adam, data: list[Float], batch: UInt32) -> None:
        dr.backward(compute_loss(adam, data, batch))
        adam.step()

    for learning_rate, batch in iterate_steps(schedule, len(objective.target)):
        # Dr.Jit 1.5 scales an opaque rate in place, so weights can't share one, nor decay by it.
        adam.set_learning_rate({name: dr.opaque(Float, learning_rate) for name in adam})
        run_step(adam, data, UInt32(batch.numpy().astype(np.uint32)))
    return float(compute_loss(adam, data, dr.arange(UInt32, len(objective.target)))[0])


if __name__ == "__main__":
    path = sys.argv[1]
    signal = load_signal(paper_recipe.load_signal(path))
    family, objective = NGP(signal.domain), ImageObjective(signal, standardize=True)
    sizes, schedule = (
        [family.find_size_for_ratio(ratio) for ratio in RATIOS],
        family.get_fast_schedule(),
    )
    compiled = torch.compile(compute_squared_error, dynamic=False)
    peers = {
        "torch, cached": create_torch_fit(CachedEncoding),
        "torch.compile, cached": create_torch_fit(CachedEncoding, compiled),
    }
    if find_spec("drjit"):
        peers["Dr.Jit"] = fit_with_drjit
    warmup_signal = load_signal(paper_recipe.load_signal(path), 8)
    time_ladder(warmup_signal, NGP(warmup_signal.domain), [4], RESTART_COUNT)
    fieldbound_seconds, fieldbound_errors = time_ladder(signal, family, sizes, RESTART_COUNT)
    print(
        f"{torch.get_num_threads()} threads, sizes {sizes}. Ours took {fieldbound_seconds:.1f} s.\n"
    )
    print("| peer | seconds | our speed-up | our error over its |\n|---|---|---|---|")
    for name, fit in peers.items():
        for size in sizes:
            fit(
                family.build_hash_grid(size),
                objective,
                Schedule(3, schedule.learning_rate, schedule.batch_size),
            )
        torch.manual_seed(0)
        start = time.perf_counter()
        squared_errors = [
            min(fit(family.build_hash_grid(s), objective, schedule) for _ in range(RESTART_COUNT))
            for s in sizes
        ]
        seconds = time.perf_counter() - start
        errors = [
            min(fieldbound_errors[s]) / (objective.scale * e**0.5)
            for s, e in zip(sizes, squared_errors, strict=True)
        ]
        ratios = " / ".join(f"{ratio:.2f}" for ratio in errors)
        print(
            f"| {name} | {seconds:.1f} | {seconds / fieldbound_seconds:.1f} | {ratios} |",
            flush=True,
        )
