"""The hash encoding against its definition and tiny-cuda-nn."""

import json

import pytest
import torch

from fieldbound.models.ngp.hash_encoding import (
    HashEncoding,
    HashGrid,
    encode_points,
    uses_tiny_cuda_nn,
)


def create_random_encoding(axes):
    torch.manual_seed(0)
    encoding = HashEncoding(
        HashGrid(axes, level_count=5, log2_table_size=7, base_resolution=3, growth_factor=2.7)
    )
    torch.nn.init.normal_(encoding.table)
    return encoding, torch.cat([torch.rand(298, axes), torch.zeros(1, axes), torch.ones(1, axes)])


def assert_matches_definition(encoding, points, tolerance):
    actual, expected = encoding(points), encode_points(encoding.grid, encoding.table, points)
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
    output_gradient = torch.randn_like(actual)
    gradients = [
        torch.autograd.grad(y, encoding.table, output_gradient)[0] for y in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=10 * tolerance, rtol=0)


def test_encoding_matches_tiny_cuda_nn_reference_vectors(real_data):
    reference = json.loads((real_data / "tcnn" / "hashgrid_vectors.json").read_bytes())
    for case in reference["cases"]:
        config = case["encoding_config"]
        keys = ["n_levels", "log2_hashmap_size", "base_resolution", "per_level_scale"]
        grid = HashGrid(
            case["n_input_dims"], *map(config.get, keys), config["n_features_per_level"]
        )
        assert (grid.parameter_count, grid.build_tcnn_config()) == (case["n_params"], config)
        k, encoding = torch.arange(case["n_params"]), HashEncoding(grid)
        encoding.table.data = (31 * k * k + 7919 * k + 13) % 2039 / 1024 - 1
        x, y = torch.tensor(case["x"]), torch.tensor(case["y"])
        for actual in (encoding(x), encode_points(grid, encoding.table, x)):
            torch.testing.assert_close(actual, y, atol=reference["suggested_atol"], rtol=0)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_compiled_kernel_matches_definition_and_gradient(axes):
    assert_matches_definition(*create_random_encoding(axes), tolerance=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("axes", [2, 3])
def test_tiny_cuda_nn_matches_definition_and_gradient(axes):
    if not uses_tiny_cuda_nn(axes, torch.device("cuda")):
        pytest.skip("tiny-cuda-nn is not installed")
    encoding, points = create_random_encoding(axes)
    assert_matches_definition(encoding.cuda(), points.cuda(), tolerance=1e-3)
