"""Small modules of every kind of loss, for the tests of the batched solvers."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from scenes import SCENE

from fieldbound.config import Recipe
from fieldbound.data.signal import Domain, Layout, Signal
from fieldbound.inverse.operators.blur import Blur
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.operators.parallel_beam import ParallelBeam
from fieldbound.inverse.selection import select_reconstructor
from fieldbound.models.radiance.family import RadianceFamily
from fieldbound.models.radiance.kernels import CHANNEL_COUNT
from fieldbound.models.registry import get_family_type
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.module import FirstStageModule
from fieldbound.tasks.linear_inverse.objective import TrainingData
from fieldbound.tasks.nerf.box import Box
from fieldbound.tasks.nerf.coarse_grid import CoarseGrid, TrainingViews
from fieldbound.tasks.nerf.module import RadianceModule, SceneData
from fieldbound.training.config import RunSpec, resolve_training_config
from fieldbound.training.direct import DirectFitModule

RADIANCE_ARCHS = ("grid", "gaplanes", "ngp", "ffn")
ARCHS = (*RADIANCE_ARCHS, "siren", "wire")
OPERATORS = ("cartesian", "cine", "radial", "ct", "ct_volume", "blur", "downsampling", "mask")
RUNS = (RunSpec(3, 0), RunSpec(3, 1), RunSpec(5, 0), RunSpec(8, 2))
SHAPE = (10, 12)


def create_direct_module(arch, runs=RUNS, shape=SHAPE, recipe="fast"):
    values = np.random.default_rng(0).random((*shape, 2), np.float32)
    signal = Signal("", values, Layout(values.shape, channel_axis=len(shape)))
    family = get_family_type(arch)(signal.domain)
    return DirectFitModule(
        family, runs, resolve_training_config(Recipe(recipe, steps=5), family), signal
    )


def create_operator(name):
    rng = np.random.default_rng(0)
    maps = torch.tensor(rng.normal(size=(3, *SHAPE, 2))).float()
    maps[:, :2] = 0
    maps, angles = torch.view_as_complex(maps), rng.uniform(0, np.pi, 7)
    return {
        "cartesian": lambda: CartesianSense(rng.random(SHAPE) < 0.6, maps),
        "cine": lambda: CartesianSense(rng.random((8, *SHAPE)) < 0.6, maps, has_time_axis=True),
        "radial": lambda: NonCartesianSense(rng.uniform(-5, 5, (8, 9, 2)), SHAPE, maps),
        "ct": lambda: ParallelBeam(SHAPE, angles, detector_count=11, center=4.3),
        "ct_volume": lambda: ParallelBeam((8, *SHAPE), angles),
        "blur": lambda: Blur((*SHAPE, 3), rng.random((3, 3)) / 5, channel_axis=-1),
        "downsampling": lambda: Downsampling(SHAPE, 2),
        "mask": lambda: MaskedIdentity(SHAPE, rng.random(SHAPE) < 0.6),
    }[name]()


@cache
def create_problem(name):
    """Return the training data of one fold, and the built-in method."""
    operator, generator = create_operator(name), torch.Generator().manual_seed(0)
    operator = operator.restrict(operator.assign_folds(4) != 0)
    image = torch.rand(operator.shape, dtype=operator.dtype, generator=generator)
    measurements = operator(image) + 0.1 * operator.sample_noise(generator)
    channel_axis = None if operator.channel_axis is None else image.ndim - 1
    crop = [(1, 9), (0, 12)] if name == "cartesian" else None
    shape = (8, 12) if crop else operator.shape
    layout = Layout(shape, channel_axis=channel_axis, is_complex=image.is_complex())
    data = TrainingData(operator, measurements, image, ImageMapping(layout, crop))
    return data, select_reconstructor(measurements, operator, weight=0.01)


def create_measurement_module(arch, operator_name, runs=RUNS):
    data, _ = create_problem(operator_name)
    family = get_family_type(arch)(data.mapping.layout.domain)
    config = resolve_training_config(Recipe("paper", steps=5), family)
    return FirstStageModule(family, runs, config, data)


def create_radiance_module(arch, runs=RUNS, recipe="fast", masks=None):
    rng, box = np.random.default_rng(0), Box([-1.0, -1.0, -1.0], 2.0, [0.75, 1.0, 0.9])
    cameras = box.normalize_cameras(SCENE.cameras[:4])
    values = rng.normal(size=(6, 8, 7, CHANNEL_COUNT)).astype(np.float32)
    values[..., 0] = 2 * values[..., 0] + 2
    coarse_grid = CoarseGrid(values, rng.random((6, 8, 7)) < 0.3)
    views = TrainingViews(cameras, SCENE.images[:4], masks)
    domain = Domain(box.compute_grid_shape(40), CHANNEL_COUNT)
    family = RadianceFamily(domain, get_family_type(arch)(domain))
    config = resolve_training_config(Recipe(recipe, steps=5, precision="float32"), family)
    config = replace(config, schedule=replace(config.schedule, batch_size=32))
    return RadianceModule(
        family, runs, config, SceneData(box, views, coarse_grid, cameras, cameras)
    )
