"""The compiled rendering kernels, a scene's box, and its coarse grid."""

import nerfacc
import numpy as np
import pytest
import torch
from scenes import SCENE, create_random_scene
from torch.nn.utils.rnn import pad_sequence

from fieldbound.models.interpolation import interpolate_multilinear
from fieldbound.models.radiance.field import MLPRadianceField
from fieldbound.models.radiance.fused_decoder import TILE_SIZE, compute_fused_loss
from fieldbound.models.radiance.kernels import (
    CHANNEL_COUNT,
    MIN_TRANSMITTANCE,
    create_occupancy_grid,
    march_rays,
)
from fieldbound.tasks.nerf.coarse_grid import (
    CoarseGrid,
    TrainingViews,
    compute_scene_box,
    fit_coarse_grids,
)
from fieldbound.tasks.nerf.readers.scene import composite_alpha
from fieldbound.tasks.nerf.renderer import EMPTY_DENSITY, Rays, activate_outputs
from fieldbound.tasks.nerf.synthetic import (
    SPHERES,
)


@pytest.mark.parametrize("shape", [(7,), (5, 1), (4, 6, 3)])
def test_compiled_interpolation_matches_torch_values_and_gradients(shape):
    torch.manual_seed(0)
    values, points = torch.randn(*shape, 5, requires_grad=True), torch.rand(50, len(shape))
    compiled, expected = (
        interpolate_multilinear(values, points),
        interpolate_multilinear(values.double(), points.double()).float(),
    )
    torch.testing.assert_close(compiled, expected)
    upstream = torch.randn_like(compiled)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, values, upstream) for y in (compiled, expected))
    )


@pytest.mark.parametrize("seed", range(4))
def test_box_tightly_bounds_object_for_random_view_subsets(seed):
    views = np.random.default_rng(seed).permutation(60)[:30]
    box = compute_scene_box(TrainingViews(SCENE.cameras[views], SCENE.images[views]))
    low, high = np.array(box.origin), box.origin + box.unit * np.array(box.extent)
    for center, radius, _ in SPHERES:
        assert (low < np.subtract(center, radius)).all()
        assert (np.add(center, radius) < high).all()
    assert box.unit < 2.5


def test_fused_kernel_matches_torch_values_and_gradients():
    grid, renderer, rays, targets = create_random_scene()
    fused = renderer.create_fused_grid(grid)
    traced, rendered = fused.trace_rays(rays, targets), renderer(grid, rays)
    assert traced[:, 3].max() > 0.5
    np.testing.assert_allclose(traced[:, :3], rendered.detach(), atol=1e-5)
    ((rendered - torch.from_numpy(targets)).square().sum() / 2).backward()
    np.testing.assert_allclose(
        fused.gradient.values[fused.gradient.entry_indices],
        grid.field.values.grad.flatten(0, 2),
        atol=1e-5,
    )


def test_fused_decoder_matches_torch_loss_and_gradients():
    _, renderer, rays, targets = create_random_scene()
    field = MLPRadianceField(torch.nn.Linear(3, 5), 5, 24, layer_count=2)
    samples, counts = march_rays(renderer.occupancy_grid, *rays[:3], EMPTY_DENSITY)
    assert len(samples) > 2 * TILE_SIZE and not counts.all()
    batch = (counts, rays.directions, rays.backgrounds, targets)
    losses = (
        compute_fused_loss(field, samples[:, :3].clip(0, 1), batch, 1 / 40),
        (renderer(field, rays) - torch.from_numpy(targets)).square().mean(),
    )
    torch.testing.assert_close(*losses)
    gradients = (torch.autograd.grad(loss, [*field.parameters()]) for loss in losses)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-7)


def test_marching_finds_every_occupied_step():
    _, _, rays, _ = create_random_scene()
    occupied, extent = np.random.default_rng(0).random((30, 40, 36)) < 0.003, [0.75, 1, 0.9]
    skipping = create_occupancy_grid(occupied, extent, 1 / 90)
    stepping = skipping._replace(distances=skipping.distances.clip(max=1))
    actual, expected = (march_rays(grid, *rays[:3], EMPTY_DENSITY) for grid in (skipping, stepping))
    assert skipping.distances.max() > 6 and len(expected[0]) > 5
    np.testing.assert_array_equal(actual[1], expected[1])
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-6)


@pytest.mark.parametrize("is_training", [True, False])
def test_packed_compositing_matches_nerfacc(monkeypatch, is_training):
    monkeypatch.setattr("fieldbound.tasks.nerf.renderer.SAMPLE_CHUNK_SIZE", 64)
    grid, renderer, rays, _ = create_random_scene()
    grid.field.values.data[..., 0] += 3
    samples, counts = march_rays(renderer.occupancy_grid, *rays[:3], EMPTY_DENSITY)
    inputs = samples[:, :3].clip(0, 1), rays.directions.repeat(counts, 0)
    densities, colors = (
        pad_sequence(values.split(counts.tolist()), batch_first=True)
        for values in activate_outputs(grid(*map(torch.from_numpy, inputs)).detach())
    )
    start = torch.zeros(())
    weights, transmittances, _ = nerfacc.render_weight_from_density(
        start, start + 1 / 40, densities
    )
    assert (transmittances < MIN_TRANSMITTANCE).any()
    weights *= is_training | (transmittances >= MIN_TRANSMITTANCE)
    backgrounds = torch.from_numpy(rays.backgrounds)
    expected = backgrounds + nerfacc.accumulate_along_rays(weights, colors - backgrounds[:, None])
    with torch.set_grad_enabled(is_training):
        torch.testing.assert_close(renderer(grid, rays), expected)


def test_one_epoch_samples_every_valid_pixel_once():
    masks = np.random.default_rng(0).random(SCENE.images[:3].shape[:3]) < 0.5
    views = TrainingViews(SCENE.cameras[:3], SCENE.images[:3], masks)
    rays, _ = views.sample_batch(masks.sum(), np.random.default_rng(0), start=77)
    expected = views.cameras.generate_rays(np.flatnonzero(masks))[1]
    np.testing.assert_array_equal(np.unique(rays.directions, axis=0), np.unique(expected, axis=0))


@pytest.mark.parametrize("fog_log_density", [-9, -0.5])
def test_sampling_mask_omits_only_cells_that_images_do_not_need(fog_log_density):
    values = np.zeros((8, 4, 4, CHANNEL_COUNT), np.float32)
    values[..., 0], values[6:, ..., 0] = fog_log_density, 5
    grid, extent = CoarseGrid(values, np.ones((8, 4, 4), bool)), [1.0, 1.0, 1.0]
    cameras = SCENE.cameras[:4].normalize_positions(np.full(3, -1.0), 2.0)
    fused = grid.create_fused_grid(extent)
    opacities = [fused.trace_rays(Rays.from_view(cameras, view))[:, 3] for view in range(4)]
    images = np.full_like(SCENE.images[:4], 100)
    images[..., 3] = (255 * np.reshape(opacities, images.shape[:3])).round()
    mask = grid.compute_sampling_mask(TrainingViews(cameras, images), extent)
    assert mask[-1].all() and mask[0].any() == (fog_log_density > -1)


def test_distant_background_produces_no_floaters():
    def composite_over_sky(cameras, images):
        skies = []
        for view in range(len(cameras)):
            origins, directions = cameras.generate_view_rays(view)
            far = origins + 14 * directions
            skies.append(0.5 + 0.4 * np.sin(0.6 * far + 0.2 * far[:, ::-1]))
        return composite_alpha(images, np.reshape(skies, (*images.shape[:-1], 3)))

    images = (255 * composite_over_sky(SCENE.cameras, SCENE.images)).round().astype(np.uint8)
    images = np.insert(images, 3, 255, axis=-1)
    views = TrainingViews(SCENE.cameras, images)
    box = compute_scene_box(views)
    coarse = next(fit_coarse_grids(box, views)).create_fused_grid(box.extent)
    rendered = [
        coarse.trace_rays(Rays.from_view(box.normalize_cameras(SCENE.test_cameras), v))
        for v in range(8)
    ]
    truth = composite_over_sky(SCENE.test_cameras, SCENE.test_images).reshape(8, -1, 3)
    assert np.square(np.array(rendered)[..., :3] - truth).mean() < 0.01
