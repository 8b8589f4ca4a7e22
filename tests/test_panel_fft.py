import numpy as np
import pytest
import torch

from fieldbound.inverse.butterflies import MAX_RADIX, UNROLLED_RADICES, create_plan
from fieldbound.inverse.fourier import compute_centered_fft, compute_centered_ifft
from fieldbound.inverse.operators.coil_filter import CoilFilter

# The shapes of the maps and of the transfer function.
CASES = {
    "radices 2, 3, 4, 5 and 23": ((1, 3, 1, 46, 60), (1, 1, 46, 60)),
    "repeated and large primes": ((1, 2, 1, 49, 13 * 11), (1, 1, 49, 13 * 11)),
    "three passes": ((1, 1, 1, 320, 2 * 11 * 17), (1, 1, 320, 2 * 11 * 17)),
    **{
        f"radix {radix}": ((1, 1, 1, radix, 17 * radix), (1, 1, radix, 17 * radix))
        for radix in UNROLLED_RADICES
    },
    "fewer columns than lanes": ((1, 2, 1, 31, 3), (1, 1, 31, 3)),
    "padded": ((1, 2, 1, 15, 21), (1, 1, 30, 42)),
    "along the columns": ((1, 2, 1, 17, 19), (1, 1, 17, 1)),
    "along the rows": ((2, 2, 1, 17, 19), (1, 1, 1, 19)),
    "constant": ((1, 2, 1, 9, 10), (1, 1, 1, 1)),
    "one axis": ((1, 2, 1, 35), (1, 1, 35)),
    "sets, frames and a mask for each coil": ((2, 3, 1, 12, 10), (3, 4, 12, 10)),
    "slices": ((1, 3, 4, 12, 10), (1, 4, 12, 1)),
    "a volume with a full readout": ((1, 2, 1, 6, 7, 9), (1, 1, 6, 1, 9)),
    "a volume of planes": ((1, 2, 1, 6, 7, 9), (1, 1, 6, 1, 1)),
    "a volume": ((1, 2, 1, 6, 7, 9), (1, 1, 6, 7, 9)),
    "a prime above the largest radix": ((1, 2, 1, 4, 257), (1, 1, 4, 257)),
}


@pytest.mark.parametrize(("maps_shape", "transfer_shape"), CASES.values(), ids=CASES)
def test_coil_filter_matches_numpy(maps_shape, transfer_shape):
    generator = torch.Generator().manual_seed(0)
    image_shape = (maps_shape[0], 1, transfer_shape[1], *maps_shape[3:])
    maps, transfer, image = (
        torch.randn(shape, dtype=torch.complex64, generator=generator)
        for shape in (maps_shape, transfer_shape, image_shape)
    )
    axes = range(3 - maps.ndim, 0)
    lengths = [max(maps_shape[axis], transfer_shape[axis]) for axis in axes]
    spectra = np.fft.fftn((maps * image).sum(0).numpy(), lengths, axes) * transfer.real.numpy()
    images = np.fft.ifftn(spectra, axes=axes)[..., *map(slice, maps_shape[3:])]
    expected = (maps.numpy().conj() * images).sum(1, keepdims=True)
    coil_filter = CoilFilter(maps, transfer.real)
    np.testing.assert_allclose(coil_filter(image), expected, atol=5e-5)
    np.testing.assert_allclose(coil_filter.filter_with_torch(image), expected, atol=5e-5)


def test_length_with_large_prime_factor_has_no_plan():
    assert MAX_RADIX < 257
    assert create_plan(2 * 257) is None
    assert create_plan(2 * 251).passes[0, :, 0].tolist() == [251, 2]


@pytest.mark.parametrize("shape", [(2, 46, 60), (8, 9), (3, 1, 17, 35), (7, 30), (8, 257)])
def test_centered_fft_matches_numpy(shape):
    image = torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    axes = (-2, -1)
    expected = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image, axes), norm="ortho"), axes)
    kspace = compute_centered_fft(image, axes)
    np.testing.assert_allclose(kspace, expected, atol=1e-5)
    np.testing.assert_allclose(compute_centered_ifft(kspace, axes), image, atol=1e-5)
    np.testing.assert_allclose(compute_centered_fft(image.mT, axes), expected.mT, atol=1e-5)
    np.testing.assert_allclose(
        compute_centered_ifft(image.conj(), axes), expected.conj(), atol=1e-5
    )


def test_centered_fft_supports_function_transforms():
    generator = torch.Generator().manual_seed(0)
    image, other = torch.randn(2, 3, 9, 10, dtype=torch.complex64, generator=generator)

    def apply_fft(values):
        return compute_centered_fft(values, (-2, -1))

    (gradient,) = torch.func.vjp(apply_fft, image)[1](other)
    torch.testing.assert_close(gradient, compute_centered_ifft(other, (-2, -1)))
    torch.testing.assert_close(torch.func.jvp(apply_fft, (image,), (other,))[1], apply_fft(other))
    torch.testing.assert_close(torch.vmap(apply_fft, 1)(image.transpose(0, 1)), apply_fft(image))


@pytest.mark.parametrize("transfer_shape", [(1, 1, 12, 10), (5, 2, 12, 10)])
def test_coils_divided_among_threads_give_the_same_sum(monkeypatch, transfer_shape):
    generator = torch.Generator().manual_seed(0)
    maps, transfer, image = (
        torch.randn(shape, dtype=torch.complex64, generator=generator)
        for shape in ((1, 5, 1, 12, 10), transfer_shape, transfer_shape[1:])
    )
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr("fieldbound.inverse.operators.coil_filter.MIN_JOB_SIZE", 1)
    coil_filter = CoilFilter(maps, transfer.real)
    expected = coil_filter.filter_with_torch(image)
    torch.testing.assert_close(coil_filter(image), expected, rtol=0, atol=1e-5)
