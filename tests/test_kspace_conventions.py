"""Shift conventions and unmeasured samples are inferred from k-space, or a key is requested."""

import itertools

import numpy as np
import pytest

from fieldbound.data.load import load_signal
from fieldbound.errors import InputError
from fieldbound.tasks.mri.fourier import compute_kspace_radius, transform_to_kspace
from fieldbound.tasks.mri.readers.scan import load_scan
from fieldbound.tasks.mri.sampling import create_sampling_mask
from fieldbound.tasks.mri.simulation import draw_white_noise


def transform(image, origin, is_centered):
    kspace = np.fft.fft2(np.fft.ifftshift(image) if origin == "center" else image, norm="ortho")
    return np.fft.fftshift(kspace) if is_centered else kspace


def create_gaussian(length, sigma):
    return np.exp(-np.square(compute_kspace_radius((length, length)) * length / 2 / sigma) / 2)


@pytest.mark.parametrize("name", ["phantom", "picture"])
@pytest.mark.parametrize("shape", [(48, 48), (47, 45)])
def test_all_shift_conventions_give_the_same_scan(name, shape):
    image = load_signal(name, 48).values[: shape[0], : shape[1], 0]
    if name == "phantom":  # a corner origin is inferred only from an empty border on every axis
        image = np.pad(image, 2)
        shape = image.shape
    mask = create_sampling_mask("random", shape, 2, np.random.default_rng(0))
    for origin, is_centered in itertools.product(("center", "corner"), (True, False)):
        stored_mask = mask if is_centered else np.fft.ifftshift(mask)
        scan, _ = load_scan(transform(image, origin, is_centered) * stored_mask)
        np.testing.assert_allclose(scan.kspace[0], transform_to_kspace(image, 2) * mask, atol=1e-5)


@pytest.mark.parametrize("origin", ["center", "corner"])
def test_periodic_image_needs_image_origin(origin):
    image = 1 + 0.1 * np.random.default_rng(0).standard_normal((33, 32))
    kspace = transform(image, origin, is_centered=True)
    with pytest.raises(InputError, match=r"image_origin=center.*image_origin=corner"):
        load_scan(kspace)
    np.testing.assert_allclose(
        load_scan(kspace, image_origin=origin)[0].zero_filled, image, atol=1e-5
    )
    with pytest.raises(InputError, match="center or corner; got 'left'"):
        load_scan(kspace, image_origin="left")


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e13])
@pytest.mark.parametrize("pattern", ["random", "variable_density", "partial_fourier"])
def test_rounding_noise_is_unmeasured(dtype, scale, pattern):
    image, rng = load_signal("phantom", 48).values[..., 0], np.random.default_rng(0)
    mask = create_sampling_mask(pattern, image.shape, 1.6, rng)
    kspace = transform_to_kspace(np.stack([image, image.T]), 2) + 1e-3 * draw_white_noise(
        (2, 48, 48), rng
    )
    masked = (scale * kspace * mask).astype(dtype)
    for stored_dtype in (np.complex64, np.complex128):
        stored = np.fft.fft2(np.fft.ifft2(masked)).astype(stored_dtype)
        np.testing.assert_array_equal(load_scan(stored, "cyx")[0].mask, mask)


@pytest.mark.parametrize("sigma", [2, 3, 4, 6, 10])
def test_small_samples_of_a_smooth_spectrum_are_measured(sigma):
    kspace = transform_to_kspace(create_gaussian(64, sigma), 2)
    mask = create_sampling_mask("random", kspace.shape, 2, np.random.default_rng(0))
    assert load_scan(kspace)[0].mask[kspace != 0].all()
    np.testing.assert_array_equal(load_scan(kspace * mask)[0].mask, mask & (kspace != 0))


def test_nulls_of_a_rectangles_spectrum_are_measured():
    image = np.pad(np.ones((16, 24)), [(16, 16), (12, 12)])
    assert load_scan(transform_to_kspace(image, 2))[0].mask.all()
