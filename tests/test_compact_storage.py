"""Compressed fits and inputs, and the values that a radiance grid stores."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scenes import create_random_scene

from fieldbound.models.grid.radiance import GridRadianceField, round_grid_values
from fieldbound.storage.fits import FitRecord, StoredFit, read_model
from fieldbound.tasks.nerf.renderer import Renderer


def test_compressed_fit_and_its_model_restore_every_array():
    rng = np.random.default_rng(0)
    arrays = {
        "prediction": rng.random((3, 5, 2), np.float32).T,
        "values": round_grid_values(rng.normal(size=(400, 100)).astype(np.float32)),
        "occupied": rng.random((4, 5)) < 0.5,
    }
    fit, model_path = StoredFit(Path("fit.safetensors")), Path("model.safetensors")
    fit.write_record(FitRecord(seconds=2.0), arrays, compresses=True)
    assert fit.read_record() == FitRecord(seconds=2.0)
    assert fit.path.stat().st_size < arrays["values"].nbytes / 2
    np.testing.assert_array_equal(fit.load_array(), arrays.pop("prediction"), strict=True)
    fit.export_model(model_path, {"size": 4})
    metadata, restored = read_model(model_path)
    assert metadata == {"format": 2, "size": 4} and restored.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(restored[name], array, strict=True)


@pytest.mark.parametrize("vertex_counts", [(6, 8, 7), (21, 31, 16)])
def test_compact_grid_renders_like_rounded_grid(vertex_counts):
    _, _, rays, _ = create_random_scene()
    occupied = np.random.default_rng(0).random((10, 10, 10)) < 0.05
    renderer, grid = Renderer(occupied, [0.75, 1, 0.9], 100), GridRadianceField(vertex_counts)
    values = grid.field.values.data.normal_(mean=2)
    values.copy_(torch.from_numpy(round_grid_values(values.numpy())))
    expected = renderer(grid, rays).detach()
    grid.compact_values(occupied)
    assert (values == 0).all(-1).float().mean() > 0.1
    assert np.abs(expected.numpy() - rays.backgrounds).max() > 0.1
    assert torch.equal(renderer(grid, rays), expected)
