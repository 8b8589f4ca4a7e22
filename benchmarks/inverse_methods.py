"""The reconstruction methods of `inverse.py`, each written as a user would write it."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from inverse_cases import NETWORK_OPERATORS, simulate_case
from torch import nn

from fieldbound.data.signal import Domain
from fieldbound.inverse.differences import from_planes, to_planes
from fieldbound.inverse.misfit import Misfit
from fieldbound.inverse.operators.cartesian import CartesianSense, CoilOperator
from fieldbound.inverse.reconstructors import TikhonovReconstructor
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.models.ngp.family import NGP
from fieldbound.models.schedule import Schedule

NETWORK_WIDTH, NETWORK_STEP_COUNT, NETWORK_CROP = 16, 1500, 40
BART_WEIGHT = 0.005
FIELD_LOG2_TABLE_SIZE, FIELD_WEIGHT = 11, 0.002
FIELD_SCHEDULE = Schedule.create_minibatch(300, 3e-2, 512, warm_up=0.1, weight_decay=0.005)
FIELD_STEP_COUNT, FIELD_LEARNING_RATE = 10, 5e-4


class ArtifactNetwork(nn.Module):
    """A dilated residual CNN that corrects each real plane of a Tikhonov image."""

    def __init__(self) -> None:
        super().__init__()
        width, layers = NETWORK_WIDTH, [nn.Conv2d(1, NETWORK_WIDTH, 3, padding=1, bias=False)]
        for dilation in (2, 3, 1):
            layers += [nn.ReLU(), nn.Conv2d(width, width, 3, 1, dilation, dilation, bias=False)]
        self.layers = nn.Sequential(*layers, nn.ReLU(), nn.Conv2d(width, 1, 3, 1, 1, bias=False))

    def forward(self, planes):
        """Return the corrected (batch, 1, height, width) `planes`."""
        padded = nn.functional.pad(planes, (2,) * 4, "replicate")
        return planes + self.layers(planes - nn.functional.avg_pool2d(padded, 5, 1))

    @torch.no_grad()
    def reconstruct_image(self, measurements, operator):
        """Return the corrected image, after a step toward agreement with the measurements."""
        solve = TikhonovReconstructor()
        image = solve(measurements, operator)
        planes = to_planes(image, None)
        planes = self(planes.reshape(-1, 1, *planes.shape[-2:])).reshape(planes.shape)
        image = from_planes(planes, None, image.is_complex())
        return image + TikhonovReconstructor(0.05)(measurements - operator(image), operator)


def train_network(images) -> ArtifactNetwork:
    """Train one network for all operators on `images`."""
    torch.manual_seed(0)
    pairs = []
    for seed, image in enumerate(images):
        for name in NETWORK_OPERATORS:
            truth, operator, measurements, _ = simulate_case(image, name, seed)
            pairs.append(torch.stack([TikhonovReconstructor()(measurements, operator), truth]).real)
    pairs, network = torch.stack(pairs), ArtifactNetwork()
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, NETWORK_STEP_COUNT)
    for _ in range(NETWORK_STEP_COUNT):
        top, left = torch.randint(pairs.shape[-1] - NETWORK_CROP, (2,))
        batch = pairs[torch.randint(len(pairs), (4,))]
        batch = batch[..., top : top + NETWORK_CROP, left : left + NETWORK_CROP]
        optimizer.zero_grad()
        nn.functional.l1_loss(network(batch[:, :1]), batch[:, 1:]).backward()
        optimizer.step()
        schedule.step()
    return network


def write_cfl(path: Path, array) -> None:
    """Write an array in BART's format."""
    path.with_suffix(".hdr").write_text("# Dimensions\n" + " ".join(map(str, array.shape)) + "\n")
    np.asarray(array, np.complex64).T.tofile(path.with_suffix(".cfl"))


def supports_bart(operator) -> bool:
    """Return whether `pics` can solve this operator's problem."""
    return isinstance(operator, CoilOperator)


def reconstruct_with_bart(measurements, operator):
    """Return the l1-wavelet image of BART's `pics`."""
    shape = (*operator.shape, 1)[:3]
    maps = torch.ones(1, *shape) if operator.maps is None else operator.maps
    with tempfile.TemporaryDirectory() as name:
        directory, options = Path(name), []
        write_cfl(directory / "maps", maps.reshape(-1, *shape).movedim(0, -1))
        if isinstance(operator, CartesianSense):
            write_cfl(directory / "kspace", measurements.reshape(-1, *shape).movedim(0, -1))
        else:
            spokes = operator.mask[0].any(1)
            trajectory = nn.functional.pad(operator.trajectory[spokes], (0, 1))
            write_cfl(directory / "trajectory", trajectory.permute(2, 1, 0))
            write_cfl(directory / "kspace", measurements[:, spokes].permute(2, 1, 0)[None])
            options = ["-t", "trajectory", "-e"]
        command = ["bart", "pics", "-S", "-l1", f"-r{BART_WEIGHT}", *options]
        subprocess.run(
            [*command, "kspace", "maps", "image"], cwd=directory, check=True, capture_output=True
        )
        image = np.fromfile(directory / "image.cfl", np.complex64)
    return image.reshape(operator.shape[::-1]).T


def reconstruct_with_field(measurements, operator):
    """Return an NGP that is fitted to our image, and then trained on the measurement loss."""
    method = select_reconstructor(measurements, operator, FIELD_WEIGHT)
    image = method(measurements, operator)
    target = (to_planes(image, None) / method.intensity_scale).movedim(0, -1).contiguous()
    family = NGP(Domain(tuple(image.shape), target.shape[-1]))
    torch.manual_seed(0)
    field = family.build_field(FIELD_LOG2_TABLE_SIZE)
    solver = family.create_solver([field], target, FIELD_SCHEDULE)
    for group_index in range(solver.step_group_count):
        solver.run_steps(group_index)

    def render_image():
        planes = method.intensity_scale * field.render().movedim(-1, 0)
        return from_planes(planes, None, image.is_complex())

    optimizer = torch.optim.Adam(field.parameters(), FIELD_LEARNING_RATE, eps=1e-15)
    misfit = Misfit(operator, measurements, image)
    with torch.enable_grad():
        for _ in range(FIELD_STEP_COUNT):
            optimizer.zero_grad()
            rendered = render_image()
            method.compute_loss(rendered, misfit(rendered)).backward()
            optimizer.step()
    with torch.no_grad():
        return render_image()
