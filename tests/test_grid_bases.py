"""Grid's cosine basis, and the automatic choice of a basis for each axis."""

import numpy as np
import pytest
import torch
from grid_fits import COLUMNS, RAMP, ROWS, fit_grid
from scipy.fft import dct
from skimage import data as images

from fieldbound.data.signal import Domain
from fieldbound.errors import InputError
from fieldbound.estimation.grid_bases import compute_squared_errors
from fieldbound.models.base import make_grid_coordinates
from fieldbound.models.grid.family import Grid


def compute_fit_error(values, size, interpolation="auto"):
    prediction = fit_grid(values, size, interpolation).render().detach().numpy()
    return np.linalg.norm(prediction[..., 0] - values)


@pytest.mark.parametrize("length", [2, 3, 12, 13])
def test_cosine_fit_equals_dense_least_squares_at_every_size(length):
    values, t = np.random.default_rng(0).normal(size=length), np.linspace(0, 1, length)
    basis = np.stack([t**0, t, t**2, *dct(np.eye(length), axis=0)[1:]], axis=1)
    for size in range(1, length + 1):
        expected = basis[:, :size] @ np.linalg.lstsq(basis[:, :size], values)[0]
        prediction = fit_grid(values, size, "cosine").render().detach()
        np.testing.assert_allclose(prediction[:, 0], expected, atol=1e-5)


@pytest.mark.parametrize("basis", ["sinc", "cosine"])
@pytest.mark.parametrize("length", [12, 13])
def test_numpy_transform_gives_the_errors_of_the_torch_fits(basis, length):
    values = np.random.default_rng(0).normal(size=length)
    expected = [compute_fit_error(values, size, basis) ** 2 for size in range(1, length)]
    assert compute_squared_errors(values[None], basis)[1:] == pytest.approx(expected, abs=1e-4)


def test_default_basis_fits_a_ramp_better_than_linear_interpolation():
    assert compute_fit_error(RAMP, 16, "sinc") > 3
    assert compute_fit_error(RAMP, 16) < min(0.1, compute_fit_error(RAMP, 16, "linear"))


def test_default_basis_is_no_worse_on_a_photograph():
    image = images.camera()[::4, ::4] / 255
    for size in (16, 40, 90):
        assert compute_fit_error(image, size) < compute_fit_error(image, size, "sinc")


def test_long_ramp_is_fitted_to_rounding():
    values = np.linspace(-1, 1, 2**20)
    assert compute_fit_error(values, 300_001) < 1e-5 * np.linalg.norm(values)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (-1e12, 0), (0.1, 1e6)])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RAMP, "cosine"),
        ((ROWS - 0.5) ** 2 + (ROWS.T - 0.5) ** 2, "cosine"),  # only the edges' slopes disagree
        (ROWS * np.sin(6 * np.pi * COLUMNS + 1), "cosine-sinc"),
        (np.sin(2 * np.pi * (COLUMNS + 3 * COLUMNS.T) + 1), "sinc"),
        (np.pad(RAMP, 4), "sinc"),
        (np.ones((8, 8)), "sinc"),
    ],
)
def test_auto_selects_each_axis_basis_in_any_units(values, expected, scale, offset):
    family = Grid(Domain(values.shape)).adapt_to_signal(scale * values[..., None] + offset)
    assert family.settings == {"interpolation": expected}


def test_explicit_interpolation_is_not_adapted():
    assert Grid(Domain((64, 64)), "sinc").adapt_to_signal(RAMP[..., None]).interpolation == "sinc"


@pytest.mark.parametrize("interpolation", ["cubic", "cosine-linear", "sinc-sinc-sinc", 3])
def test_invalid_interpolation_is_rejected(interpolation):
    with pytest.raises(InputError, match=f"arch.interpolation .* got {interpolation!r}"):
        Grid(Domain((8, 8)), interpolation)


@pytest.mark.parametrize("size", [1, 2, 7, 10])
def test_point_evaluation_matches_rendering(size):
    domain = Domain((6, 10, 9), 2)
    model = Grid(domain, "cosine-sinc-cosine").build_seeded_field(size, seed=0)
    expected = model.render()
    at_points = model(make_grid_coordinates(domain.shape, torch.device("cpu")))
    torch.testing.assert_close(at_points, expected.flatten(0, -2), atol=1e-4, rtol=0)
    axes = [torch.linspace(0, 1, length) for length in domain.shape]
    torch.testing.assert_close(model.evaluate_on_grid(axes), expected, atol=1e-4, rtol=0)


def test_cosine_field_interpolates_between_samples():
    model = fit_grid(np.exp(np.linspace(0, 1, 64)), 12)
    points = torch.linspace(0, 1, 1000)[:, None]
    torch.testing.assert_close(model(points), points.exp(), atol=5e-3, rtol=0)


def test_gradient_vanishes_at_the_least_squares_solution():
    model, target = fit_grid(RAMP, 5), torch.tensor(RAMP[..., None])
    (gradient,) = torch.autograd.grad((model.render() - target).square().sum(), model.values)
    assert gradient.abs().max() < 1e-3


@pytest.mark.gpu
def test_cosine_basis_on_cuda_matches_cpu():
    expected, model = fit_grid(RAMP, 15), fit_grid(RAMP, 15, device="cuda")
    points = torch.rand(50, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(model.render().cpu(), expected.render(), atol=1e-4, rtol=0)
    torch.testing.assert_close(model(points.cuda()).cpu(), expected(points), atol=1e-4, rtol=0)
