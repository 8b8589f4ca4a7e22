import numpy as np
import pytest
import scipy.ndimage
import skimage.transform
import torch

from fieldbound.errors import InputError
from fieldbound.inverse.misfit import Misfit
from fieldbound.inverse.nufft import compute_density_weights
from fieldbound.inverse.operator import NO_FOLD
from fieldbound.inverse.operators.blur import Blur, build_gaussian_kernel
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.operators.external import CallableOperator, wrap_operator
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.operators.parallel_beam import ParallelBeam
from fieldbound.tasks.ct.operator import PixelCenteredBeam
from fieldbound.tasks.linear_inverse.problem import MeasurementOrder
from fieldbound.tasks.linear_inverse.rearranged import RearrangedOperator


def sample_normal(*shape, dtype=torch.float32, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def sample_maps(*shape):
    return sample_normal(*shape, dtype=torch.complex64, seed=1)


class Physics:
    def A(self, images):
        return images.cumsum(-1)[..., ::2, :]

    def A_adjoint(self, measurements):
        raise NotImplementedError


TRAJECTORY = sample_normal(8, 10, 2).clamp(-2, 2) * 2
LINES = (torch.arange(12) % 3 != 1)[:, None].expand(12, 9)
FRAME_LINES = torch.stack([LINES.roll(frame, 0) for frame in range(4)])
FRAME_TRAJECTORIES = sample_normal(4, 8, 10, 2).clamp(-2, 2) * 2
REVERSED_ORDER = MeasurementOrder(
    (12, 9), np.arange(108)[::-1].reshape(1, 12, 9).copy(), sample_maps(1, 12, 9).sgn().numpy()
)
OPERATORS = {
    "one_coil": lambda: CartesianSense(sample_normal(12, 9) > 0),
    "lines": lambda: CartesianSense(LINES, sample_maps(3, 12, 9)),
    "two_sets": lambda: CartesianSense(LINES, sample_maps(2, 3, 12, 9)),
    "cartesian_3d": lambda: CartesianSense(sample_normal(5, 6, 7) > 0, sample_maps(2, 5, 6, 7)),
    "noncartesian": lambda: NonCartesianSense(TRAJECTORY, (12, 9), sample_maps(2, 12, 9)),
    "cine": lambda: CartesianSense(FRAME_LINES, sample_maps(3, 12, 9), has_time_axis=True),
    "cine_one_coil": lambda: CartesianSense(FRAME_LINES, has_time_axis=True),
    "cine_two_sets": lambda: CartesianSense(
        FRAME_LINES, sample_maps(2, 3, 12, 9), has_time_axis=True
    ),
    "slices": lambda: CartesianSense(FRAME_LINES, sample_maps(1, 3, 4, 12, 9), has_time_axis=True),
    "slices_two_sets": lambda: NonCartesianSense(
        FRAME_TRAJECTORIES, (12, 9), sample_maps(2, 3, 4, 12, 9)
    ),
    "noncartesian_cine": lambda: NonCartesianSense(
        FRAME_TRAJECTORIES, (12, 9), sample_maps(2, 3, 12, 9)
    ),
    "ct": lambda: ParallelBeam((12, 9), np.linspace(0, 3, 8), 11, center=4.2),
    "ct_3d": lambda: ParallelBeam((3, 8, 8), np.linspace(0, 3, 8)),
    "ct_centered": lambda: PixelCenteredBeam((12, 9), np.linspace(0, 3, 8), 11, 4.2),
    "rearranged": lambda: RearrangedOperator(CartesianSense(LINES), REVERSED_ORDER),
    "identity_1d": lambda: MaskedIdentity((40,), sample_normal(40) > -1),
    "blur": lambda: Blur((12, 9, 3), sample_normal(4, 3), channel_axis=-1),
    "blur_3d": lambda: Blur((6, 5, 7), build_gaussian_kernel(0.7, 3)),
    "downsampling": lambda: Downsampling((2, 12, 9), 3, channel_axis=0),
    "callable": lambda: CallableOperator(lambda image: torch.fft.fft2(image)[:8], (12, 9)),
    "deepinv": lambda: wrap_operator(Physics(), (2, 12, 9)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint_gradient_and_normal_operator_agree(name):
    complete = OPERATORS[name]()
    folds = complete.assign_folds(4)
    assert (folds[~complete.mask] == NO_FOLD).all()
    assert set(folds.unique().tolist()) >= {0, 1, 2, 3}
    operator = complete.restrict(folds != 0)
    image = sample_normal(*operator.shape, dtype=operator.dtype, seed=2).requires_grad_()
    values = sample_normal(*operator.measurement_shape, dtype=operator.measurement_dtype, seed=3)
    measurements = operator(image)
    assert not measurements[folds == 0].any()
    assert complete(image)[folds == 0].any()
    product = (measurements.conj() * values).real.sum()
    adjoint = operator.adjoint(values)
    assert (image.conj() * adjoint).real.sum().item() == pytest.approx(product.item(), abs=1e-3)
    close = {"atol": 1e-3, "rtol": 1e-3}
    torch.testing.assert_close(torch.autograd.grad(product, image)[0], adjoint, **close)
    normal = operator.build_normal_operator()(image.detach())
    torch.testing.assert_close(normal, operator.adjoint(measurements.detach()), **close)
    torch.testing.assert_close(operator.A(image[None])[0], measurements)
    torch.testing.assert_close(operator.A_adjoint(values[None])[0], adjoint)


def test_mri_operators_follow_the_fft_convention_at_odd_and_even_sizes():
    image = sample_maps(6, 7)
    expected = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image.numpy()), norm="ortho"))
    grid = np.stack(np.meshgrid(np.arange(6) - 3, np.arange(7) - 3, indexing="ij"), -1)
    for operator in CartesianSense(np.ones((6, 7), bool)), NonCartesianSense(grid, (6, 7)):
        np.testing.assert_allclose(operator(image)[0], expected, atol=1e-4)


@pytest.mark.parametrize("transpose", [False, True])
def test_cartesian_folds_are_whole_lines_outside_the_center(transpose):
    rows = torch.arange(64) - 32
    mask = ((rows % 4 == 0) | (rows.abs() < 5))[:, None] & (torch.arange(48) >= 10)
    folds = CartesianSense(mask.T if transpose else mask).assign_folds(4)[0]
    folds = (folds.T if transpose else folds)[:, 10:]
    assert (folds == folds[:, :1]).all()
    assert (folds[rows.abs() < 5] == NO_FOLD).all()
    assert (folds[(rows % 4 == 0) & (rows.abs() > 5)] >= 0).all()


def test_series_operators_measure_each_frame_by_itself():
    maps, series = sample_maps(2, 3, 12, 9), sample_maps(2, 4, 12, 9)
    cartesian = CartesianSense(FRAME_LINES, maps, has_time_axis=True)
    noncartesian = NonCartesianSense(FRAME_TRAJECTORIES, (12, 9), maps)
    assert cartesian.axis_names == noncartesian.axis_names == "tyx"
    for frame, image in enumerate(series.unbind(1)):
        expected = CartesianSense(FRAME_LINES[frame], maps)(image)
        torch.testing.assert_close(cartesian(series)[:, frame], expected)
        expected = NonCartesianSense(FRAME_TRAJECTORIES[frame], (12, 9), maps)(image)
        torch.testing.assert_close(noncartesian(series)[:, frame], expected)
    for operator in cartesian, noncartesian:
        folds = operator.assign_folds(4)
        assert (folds == folds[:1, ..., :1]).all()


def test_density_weights_make_the_adjoint_an_inverse():
    angles, radii = torch.arange(60) * torch.pi / 60, torch.arange(-32, 32) / 2
    trajectory = torch.stack([angles.cos(), angles.sin()], -1)[:, None] * radii[:, None]
    rows, columns = np.mgrid[:32, :32]
    image = torch.tensor(np.exp(-((rows - 14) ** 2 + (columns - 18) ** 2) / 8))
    operator = NonCartesianSense(trajectory, (32, 32))
    gridded = operator.adjoint(compute_density_weights(trajectory, (32, 32)) * operator(image))
    assert (gridded - image).norm() < 0.08 * image.norm()


def test_blur_matches_scipy():
    image, kernel = sample_normal(12, 9), sample_normal(4, 3, seed=1)
    expected = scipy.ndimage.convolve(image.numpy(), kernel.numpy(), mode="reflect")
    np.testing.assert_allclose(Blur((12, 9), kernel)(image), expected, atol=1e-4)


def test_parallel_beam_matches_scikit_image():
    rows, columns = np.mgrid[:33, :33]
    image = np.exp(-((rows - 12) ** 2 + (columns - 19) ** 2) / 8) * (abs(rows - 12) < 7)
    image *= np.hypot(rows - 16, columns - 16) < 15
    degrees = np.arange(0, 180, 20)
    expected = skimage.transform.radon(image, degrees).T
    actual = ParallelBeam((33, 33), np.radians(degrees), 33)(image)
    np.testing.assert_allclose(actual, expected, atol=0.03 * expected.max())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: CallableOperator(lambda image: image + 1, (8, 8)), "linear"),
        (lambda: CallableOperator(lambda image: image**3, (8, 8)), "linear"),
        (lambda: CallableOperator(lambda image: image.detach(), (8, 8)), "written in torch"),
        (lambda: wrap_operator(lambda image: image), "shape"),
        (lambda: NonCartesianSense(TRAJECTORY / 8, (64, 64)), "cycles per field of view"),
        (lambda: NonCartesianSense(TRAJECTORY[0], (12, 9)), "readouts, samples"),
        (lambda: CartesianSense(LINES, sample_maps(3, 9, 12)), "maps must"),
        (lambda: Downsampling((9, 8), 2), "factor must divide"),
        (lambda: MaskedIdentity((4, 4), torch.ones(3, 3)), "mask must"),
    ],
)
def test_invalid_operator_raises_input_error(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize(("shape", "center"), [((21, 34), 17.3), ((9, 3), 0.0), ((1, 20), 29.0)])
def test_parallel_beam_matches_its_dense_matrix(shape, center):
    angles = np.concatenate([np.arange(8) * np.pi / 4, np.random.default_rng(0).random(8) * 7])
    cosines, sines = (function(angles)[:, None, None, None] for function in (np.cos, np.sin))
    rows, columns = (index - index.max() / 2 for index in np.indices(shape))
    distances = center + columns * cosines - rows * sines - np.arange(30)[:, None, None]
    slopes = 1 / np.maximum(abs(cosines), abs(sines))
    matrix = slopes * np.maximum(1 - slopes * abs(distances), 0)
    operator = ParallelBeam(shape, angles, 30, center)
    image = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    sinogram = operator(image)
    np.testing.assert_allclose(sinogram, np.tensordot(matrix, image), atol=1e-4)
    np.testing.assert_allclose(
        operator.adjoint(sinogram), np.tensordot(sinogram, matrix), atol=1e-3
    )


def test_normal_operator_follows_maps_that_are_replaced_in_a_copy():
    operator = CartesianSense(sample_normal(12, 10) > 0, sample_maps(2, 12, 10))
    image = sample_normal(12, 10, dtype=torch.complex64)
    expected = 4 * operator.build_normal_operator()(image)
    modified = operator.restrict(operator.mask)
    modified.maps = 2 * operator.maps
    torch.testing.assert_close(modified.build_normal_operator()(image), expected)


def test_misfit_has_the_value_and_the_gradient_of_the_squared_residual():
    operator = CartesianSense(sample_normal(12, 10) > 0, sample_maps(2, 12, 10))
    measurements = sample_normal(2, 12, 10, dtype=torch.complex64, seed=2)
    center, image = sample_normal(2, 12, 10, dtype=torch.complex64, seed=3)
    image = image.clone().requires_grad_()
    actual = Misfit(operator, measurements, center)(image)
    expected = (operator(image) - measurements * operator.mask).abs().square().sum()
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)
    gradients = (torch.autograd.grad(value, image)[0] for value in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-4)
