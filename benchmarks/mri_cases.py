"""The scans of the MRI benchmarks, and their split by source.

Constants were chosen on the `tuning` sources. The `test` sources give the published tables, and
afterwards enter the widths of `mri_correction.py`. Cartesian cases are measured scans that are
undersampled here. Radial, spiral and cine cases are SIMULATED from measured images and coil maps,
on a finer grid than the reconstruction's. docs/benchmarks.md gives the origin of each file.
"""

import functools
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import torch
from scipy import ndimage

from fieldbound.data.formats.array import read_cfl_array
from fieldbound.inverse.nufft import compute_nufft
from fieldbound.tasks.mri.fourier import transform_to_images, transform_to_kspace

#: Measured, fully sampled scans with several coils, as files in DATA/mri.
SCANS = {
    "tuning": [
        "brain_16coil_96_full_kspace.npy",
        "brain_16coil_64_full_kspace.npy",
        "full.cfl",
        "head.mat",
        "phantom.mat",
        "brain_8ch.mat",
        "brain_32ch.mat",
        "img_grappa_32chan.mat",
        "img_brain_4ch.mat",
        "kMB1_top.cfl",
    ],
    "test": [
        "brain_12ch.mat",
        "MPRAGE_multi_channel.mat",
        "data1_GE_brain.mat",
        "acq_im_real.h5",
        "setup_mc_axial.mat",
    ],
}
#: These sources store coil images, and the others k-space.
IMAGE_SOURCES = {
    "head.mat",
    "phantom.mat",
    "img_grappa_32chan.mat",
    "img_brain_4ch.mat",
    "brain_12ch.mat",
    "data1_GE_brain.mat",
}
#: These have no finer grid to simulate a trajectory on.
SMALL_SOURCES = {
    "brain_16coil_96_full_kspace.npy",
    "brain_16coil_64_full_kspace.npy",
    "setup_mc_axial.mat",
}
#: A measured, fully sampled scan whose field of view is smaller than the head. It is for tuning.
FOLDED_SCAN = "brain_alias_8ch.mat"
#: Measured image series, and the scan whose coil maps each is simulated with.
SERIES = {
    "tuning": {
        "cardiac_cine.npy": "head.mat",
        "dataCine8fr.mat": "brain_8ch.mat",
        "dce_mri.mat": "img_grappa_32chan.mat",
    },
    "test": {"brain_T2_T1.mat": "brain_12ch.mat"},
}
MASKS = ["equispaced_2", "equispaced_3", "equispaced_4", "2x2", "random_lines", "partial_fourier"]
TRAJECTORIES = ["radial", "spiral"]
SERIES_KINDS = ["cine", "radial_cine"]
#: The largest side of a measured scan's k-space, and the sides of the simulated reconstructions.
MEASURED_SIZE, SIMULATED_SIZE, SERIES_SIZE = 128, 96, 64
SIMULATED_COIL_COUNT, SERIES_COIL_COUNT, RADIAL_FRAME_COUNT = 6, 4, 12
#: A Cartesian cine has all frames of its source. To save time, its readouts span only a strip.
CINE_SHAPE = (96, 36)
#: The noise of a simulated series, as a fraction of its 99th percentile.
SERIES_NOISE_FRACTION = 0.015
GOLDEN_ANGLE = math.pi * (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Scan:
    """An undersampled scan, with the fully sampled Cartesian scan that it is judged against.

    Attributes:
        kspace: (coils, [frames,] rows, columns) with zeros where it is not sampled, or
            (coils, [frames,] readouts, samples) with a trajectory.
        reference: (coils, [frames,] rows, columns) k-space on the reconstruction's grid.
        mask: ([frames,] rows, columns), or None with a trajectory.
        trajectory: ([frames,] readouts, samples, 2) in cycles per field of view, or None.
        reference_covariance: (coils, coils) of the noise that a measured `reference` shares with
            `kspace`. It is None for a simulated scan, whose reference has no noise.
        maps: (coils, rows, columns) that a simulated scan was made with, or None.
    """

    kspace: np.ndarray
    reference: np.ndarray
    mask: np.ndarray | None = None
    trajectory: np.ndarray | None = None
    reference_covariance: np.ndarray | None = None
    maps: np.ndarray | None = None

    def combine_reference(self, maps: np.ndarray) -> np.ndarray:
        """Return the reference's ([frames,] rows, columns) image, for maps of unit norm."""
        return np.einsum("cyx,c...yx->...yx", maps.conj(), transform_to_images(self.reference, 2))


@functools.cache
def read_kspace(path: Path) -> np.ndarray:
    """Return a source's centered (coils, rows, columns) k-space, without any zero padding."""
    if path.suffix == ".npy":
        return np.load(path)
    if path.name == "acq_im_real.h5":
        with h5py.File(path) as real, h5py.File(path.with_stem("acq_im_imag")) as imaginary:
            return (real["DS1"][()] + 1j * imaginary["DS1"][()]).astype(np.complex64)
    if path.name == "setup_mc_axial.mat":
        with h5py.File(path) as file:
            return file["ycart"][()].view(complex).astype(np.complex64)
    if path.suffix == ".cfl":
        values = read_cfl_array(path).squeeze()
    elif path.name == "MPRAGE_multi_channel.mat":
        values = scipy.io.loadmat(path)["kData"]
    elif h5py.is_hdf5(path):
        with h5py.File(path) as file:
            values = file["data"][()].view(np.complex64).T
    else:
        values = max(scipy.io.loadmat(path).values(), key=np.size)
    values = np.moveaxis(values, -1, 0).astype(np.complex64)
    if path.name == "kMB1_top.cfl":  # Its readout is oversampled twice.
        return transform_to_kspace(crop_center(transform_to_images(values, 2), (192, 192)), 2)
    if path.name == FOLDED_SCAN:
        return crop_center(values, (320, 168))
    return transform_to_kspace(values, 2) if path.name in IMAGE_SOURCES else values


def crop_center(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the center of the last two axes, with index n // 2 still in the center."""
    rows, columns = (
        slice(n // 2 - k // 2, n // 2 - k // 2 + k)
        for n, k in zip(values.shape[-2:], shape, strict=True)
    )
    return np.ascontiguousarray(values[..., rows, columns])


def crop_kspace(kspace: np.ndarray, size: int) -> np.ndarray:
    """Lower the resolution until no side exceeds `size`. Sides become multiples of 8."""
    factor = min(1, size / max(kspace.shape[-2:]))
    return crop_center(kspace, tuple(8 * round(factor * n / 8) for n in kspace.shape[-2:]))


def measure_noise_covariance(kspace: np.ndarray) -> np.ndarray:
    """Return the coils' noise covariance, from the empty corners of the fully sampled images.

    A smooth band-pass filter keeps ringing and ghosts of the anatomy out of the corners.
    """
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n) for n in kspace.shape[1:]), indexing="ij")
    window = np.sin(np.pi * np.minimum(np.hypot(rows, columns), 1) ** 2) ** 2
    images = transform_to_images(kspace * window / np.sqrt(np.mean(window**2)), 2)
    samples = images[:, np.abs(rows) + np.abs(columns) > 1.6]
    return samples @ samples.conj().T / samples.shape[1]


def sample_noise(covariance: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator):
    """Return (coils, *shape) complex Gaussian noise with this covariance across the coils."""
    white = rng.standard_normal((len(covariance), *shape, 2)) @ [1, 1j] / math.sqrt(2)
    return np.tensordot(np.linalg.cholesky(covariance), white, 1).astype(np.complex64)


def build_mask(name: str, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return one of `MASKS`. Readouts run along the last axis."""
    rows, columns = np.meshgrid(*(np.arange(n) - n // 2 for n in shape), indexing="ij")
    half_width = 8 if shape[0] < 100 else 10
    is_center = (-half_width <= rows) & (rows < half_width)
    match name.split("_"):
        case ["equispaced", factor]:
            return is_center | (rows % int(factor) == 0)
        case ["2x2"]:
            is_center &= (-half_width <= columns) & (columns < half_width)
            return is_center | ((rows % 2 == 0) & (columns % 2 == 0))
        case ["random", "lines"]:
            return is_center | (rng.random((shape[0], 1)) < 0.25)
        case ["partial", "fourier"]:
            return rows >= -shape[0] / 8
    raise ValueError(f"mask must be one of {MASKS}; got {name!r}")


def build_series_mask(shape: tuple[int, ...], acceleration: int, rng: np.random.Generator):
    """Return (frames, rows, columns): four central lines, and others drawn anew for each frame."""
    offsets = np.arange(shape[1]) - shape[1] // 2
    priorities = rng.gumbel(size=shape[:2]) - np.log(np.abs(offsets) + 4)
    priorities[:, (offsets >= -2) & (offsets < 2)] = np.inf
    is_sampled = (-priorities).argsort(1).argsort(1) < shape[1] // acceleration
    return np.repeat(is_sampled[..., None], shape[2], -1)


def build_trajectory(name: str, size: int, readout_count: int) -> np.ndarray:
    """Return (readouts, samples, 2) golden-angle spokes, or a variable-density spiral."""
    if name == "radial":
        readout = (np.arange(2 * size) - size + 0.5) / 2
        angles = GOLDEN_ANGLE * np.arange(readout_count)
    else:
        # With 12 interleaves, the turns are 3.3 / FOV apart at the edge and under 1 in the center.
        time = np.sqrt(np.linspace(0, 1, 5 * size, endpoint=False))
        readout = size / 2 * time**2 * np.exp(2j * np.pi * time * size / 40)
        angles = 2 * np.pi * np.arange(readout_count) / readout_count
    points = np.exp(1j * angles)[:, None] * readout
    return np.stack([points.imag, points.real], -1).astype(np.float32)


def estimate_smooth_maps(kspace: np.ndarray) -> np.ndarray:
    """Return a fully sampled scan's blurred coil images over their root-sum-of-squares."""
    images = transform_to_images(kspace, 2)
    smooth = ndimage.gaussian_filter(images, max(images.shape[1:]) / 40, axes=(1, 2))
    return smooth / np.linalg.norm(smooth, axis=0)


def factor_scan(kspace: np.ndarray, coil_count: int):
    """Return a scan's image without its background, the maps of its principal coils, and noise."""
    flat = kspace.reshape(len(kspace), -1)
    basis = np.linalg.eigh(flat @ flat.conj().T)[1][:, ::-1][:, :coil_count]
    kspace = np.tensordot(basis.conj().T, kspace, 1)
    maps = estimate_smooth_maps(kspace)
    image = (maps.conj() * transform_to_images(kspace, 2)).sum(0)
    envelope = ndimage.gaussian_filter(np.abs(image), 2)
    is_object = ndimage.binary_fill_holes(envelope > 0.15 * np.quantile(envelope, 0.95))
    support = ndimage.gaussian_filter(ndimage.binary_dilation(is_object, iterations=2) * 1.0, 1)
    return image * support, maps, measure_noise_covariance(kspace)


def resize_maps(maps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resample (coils, rows, columns) maps about their centers, and restore their unit norm."""
    axes = [
        (np.arange(k) - k // 2) * n / k + n // 2 for n, k in zip(maps.shape[1:], shape, strict=True)
    ]
    points = np.meshgrid(*axes, indexing="ij")
    resized = np.stack([ndimage.map_coordinates(plane, points, mode="nearest") for plane in maps])
    return (resized / np.linalg.norm(resized, axis=0)).astype(np.complex64)


def read_series(path: Path) -> np.ndarray:
    """Return square frames of at most 128 pixels a side."""
    if path.suffix == ".npy":
        frames = np.load(path)
    else:
        frames = np.moveaxis(max(scipy.io.loadmat(path).values(), key=np.size), -1, 0)
    if path.name == "dataCine8fr.mat":  # The heart is off center.
        frames = frames[:, 16:144, 64:]
    side = min(frames.shape[1:])
    return crop_center(frames, (side, side))


def sample_coil_images(images: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """Return the samples of (coils, rows, columns) images, at the scale of an orthonormal FFT."""
    tensors = torch.from_numpy(images.astype(np.complex64)), torch.from_numpy(trajectory)
    return compute_nufft(*tensors).numpy()


@dataclass(frozen=True)
class Case:
    """One scan. An odd `variant` transposes the source, which swaps the phase-encoding axis."""

    source: str
    kind: str
    variant: int = 0

    @property
    def name(self) -> str:
        """A name that is unique among the cases."""
        return f"{self.kind}-{Path(self.source).stem}-{self.variant}"

    def create_generator(self) -> np.random.Generator:
        """Return the case's own random generator."""
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def build_scan(self, data_directory: Path) -> Scan:
        """Read the source, and undersample it or simulate its scan."""
        rng, directory = self.create_generator(), data_directory / "mri"
        if self.kind in SERIES_KINDS:
            return self._simulate_series(directory, rng)
        kspace = self._reorder_axes(read_kspace(directory / self.source))
        if self.kind in TRAJECTORIES:
            return self._simulate_trajectory(kspace, rng)
        reference = crop_kspace(kspace, MEASURED_SIZE)
        mask = build_mask(self.kind, reference.shape[1:], rng)
        return Scan(reference * mask, reference, mask, None, measure_noise_covariance(kspace))

    def _reorder_axes(self, values: np.ndarray) -> np.ndarray:
        return values.swapaxes(-1, -2) if self.variant % 2 else values

    def _simulate_trajectory(self, kspace: np.ndarray, rng: np.random.Generator) -> Scan:
        image, maps, covariance = factor_scan(kspace, SIMULATED_COIL_COUNT)
        side, shape = max(image.shape), (SIMULATED_SIZE,) * 2
        padding = [(0, 0), *[((side - n) // 2,) * 2 for n in image.shape]]
        images, maps = np.pad(maps * image, padding), np.pad(maps, padding, "edge")
        readout_count = {"radial": (32, 48), "spiral": (12, 16)}[self.kind][self.variant % 2]
        trajectory = build_trajectory(self.kind, SIMULATED_SIZE, readout_count)
        samples = sample_coil_images(images, trajectory)
        samples += sample_noise(covariance, samples.shape[1:], rng)
        reference = crop_center(transform_to_kspace(images, 2), shape).astype(np.complex64)
        return Scan(samples, reference, trajectory=trajectory, maps=resize_maps(maps, shape))

    def _simulate_series(self, directory: Path, rng: np.random.Generator) -> Scan:
        frames = self._reorder_axes(read_series(directory / self.source))
        maps_source = (SERIES["tuning"] | SERIES["test"])[self.source]
        _, maps, covariance = factor_scan(read_kspace(directory / maps_source), SERIES_COIL_COUNT)
        # The maps were measured only inside the head, so their center is magnified.
        maps = crop_center(maps, tuple(n * 5 // 9 for n in maps.shape[1:]))
        maps = resize_maps(maps, frames.shape[1:])
        if self.kind == "cine":
            shape, side = CINE_SHAPE, frames.shape[1]
            strip = side, side * shape[1] // shape[0]
            frames, maps = crop_center(frames, strip), crop_center(maps, strip)
        else:
            shape, step = (SERIES_SIZE,) * 2, max(len(frames) // RADIAL_FRAME_COUNT, 1)
            frames = frames[::step][:RADIAL_FRAME_COUNT]
        images = maps[:, None] * frames
        reference = crop_center(transform_to_kspace(images, 2), shape).astype(np.complex64)
        intensity = np.quantile(np.abs(frames), 0.99) * frames.shape[1] / shape[0]
        covariance *= (SERIES_NOISE_FRACTION * intensity) ** 2 / covariance.diagonal().real.mean()
        maps = resize_maps(maps, shape)
        if self.kind == "cine":
            mask = build_series_mask(reference.shape[1:], (8, 8, 4, 4)[self.variant % 4], rng)
            noise = sample_noise(covariance, mask.shape, rng)
            return Scan((reference + noise) * mask, reference, mask, maps=maps)
        spoke_count = (8, 8, 13, 13)[self.variant % 4]
        trajectory = build_trajectory("radial", SERIES_SIZE, spoke_count * len(frames))
        trajectory = trajectory.reshape(len(frames), spoke_count, -1, 2)
        pairs = zip(images.swapaxes(0, 1), trajectory, strict=True)
        samples = np.stack([sample_coil_images(*pair) for pair in pairs], 1)
        samples += sample_noise(covariance, samples.shape[1:], rng)
        return Scan(samples, reference, trajectory=trajectory, maps=maps)


def list_cases(split: str, kinds: list[str], variant_count: int = 1) -> list[Case]:
    """Return the cases of these `MASKS`, `TRAJECTORIES` and `SERIES_KINDS`, variant by variant."""
    cases = []
    for variant in range(variant_count):
        for kind in kinds:
            sources = list(SERIES[split] if kind in SERIES_KINDS else SCANS[split])
            if kind in TRAJECTORIES:
                sources = [source for source in sources if source not in SMALL_SOURCES]
            cases += [Case(source, kind, variant) for source in sources]
    return cases
