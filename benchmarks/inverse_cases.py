"""The images and operators of `inverse.py`, and the split of the image sources.

Constants and the correction were fitted on `TUNING`, and the default calibration was made on
`CALIBRATION`. `TEST` was fixed before either, and is used only for the published table.
"""

import functools
import gzip
import math
from dataclasses import dataclass, replace
from pathlib import Path

import matplotlib
import nibabel
import numpy as np
import pydicom
import pywt.data
import scipy.io
import skimage
import torch
from PIL import Image

from fieldbound.inverse.fourier import compute_centered_ifft, compute_frequency_radius
from fieldbound.inverse.operators.blur import Blur, build_gaussian_kernel
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.operators.downsampling import Downsampling
from fieldbound.inverse.operators.identity import MaskedIdentity
from fieldbound.inverse.operators.noncartesian import NonCartesianSense
from fieldbound.inverse.operators.parallel_beam import ParallelBeam

TUNING = [
    "skimage/camera.png",
    "skimage/chelsea.png",
    "skimage/brick.png",
    "skimage/cell.png",
    "skimage/phantom.png",
    "skimage/motorcycle_left.png",
    "images/0063x4.png",
    "mri/mni152_t1_1mm.nii.gz",
    "mri/head_1coil_full_kspace.mat",
    "skimage/ihc.png",
    "skimage/coffee.png",
    "mri/subject_t1.nii.gz",
    "images/0029x4.png",
    "images/chest.png",
    "skimage/retina.jpg",
    "mri/cardiac_cine.npy",
    "skimage/rocket.jpg",
    "matplotlib/s1045.ima.gz",
    "skimage/gravel.png",
    "pydicom/examples_overlay.dcm",
    "skimage/hubble_deep_field.jpg",
    "skimage/page.png",
    "images/0064x4.png",
    "images/0131x4.png",
    "scenes/lego/train/r_0.png",
    "scenes/fern/images",
    "awkward/exif_rotated.jpg",
    "pywt/aero",
    "matplotlib/grace_hopper.jpg",
    "matplotlib/jacksboro_fault_dem.npz",
    "3d/mri/subject_t1.nii.gz",
    "3d/volumes/dragon.npy",
    "shepp_logan/0",
    "shepp_logan/1",
    "phantom/0",
    "phantom/1",
    "phantom/2",
    "phantom/3",
    "phantom/4",
    "phantom/5",
    "inverse/MR_Gd.nii.gz",
    "inverse/set12_02.png",
    "inverse/693_UNCR.dcm",
    "inverse/MR2_UNCR.dcm",
    "inverse/set12_09.png",
    "inverse/Iguana.nii.gz",
    "inverse/chris_PD.nii.gz",
    "inverse/RG3_UNCR.dcm",
    "inverse/set12_05.png",
    "inverse/explicit_VR-UN.dcm",
    "inverse/US1_UNCR.dcm",
    "inverse/chris_MRA.nii.gz",
    "inverse/RG1_UNCR.dcm",
    "3d/inverse/chris_t1.nii.gz",
    "3d/inverse/CT_pitch.nii.gz",
    "3d/inverse/CT_AVM.nii.gz",
    *(f"inverse/kodim{index:02}.png" for index in range(1, 25)),
    *(f"inverse/bsd68_test{index:03}.png" for index in range(1, 21)),
]
CALIBRATION = [
    "skimage/astronaut.png",
    "skimage/coins.png",
    "skimage/grass.png",
    "skimage/moon.png",
    "skimage/text.png",
    "skimage/clock_motion.png",
    "images/0007x4.png",
    "images/0010x4.png",
    "scenes/fox/images/0001.jpg",
    "awkward/singleton_4th_axis.nii.gz",
    "pywt/ascent",
    "pydicom/CT_small.dcm",
    "phantom/100",
    "phantom/101",
    "phantom/103",
    "awkward/scl_slope.nii.gz",
    "inverse/OBXXXX1A.dcm",
    "inverse/JPEG2000_UNC.dcm",
    "inverse/mcmaster_1.tif",
    "inverse/mcmaster_10.tif",
    "inverse/mcmaster_11.tif",
    "inverse/mcmaster_12.tif",
    "inverse/mcmaster_13.tif",
    "inverse/mcmaster_14.tif",
    "inverse/mcmaster_15.tif",
    "inverse/mcmaster_16.tif",
    "inverse/mcmaster_17.tif",
    "inverse/mcmaster_18.tif",
    "inverse/mcmaster_2.tif",
    "inverse/mcmaster_3.tif",
]
TEST = [
    "inverse/baby.png",
    "inverse/fernando_t2.nii.gz",
    "inverse/OST_009.png",
    "inverse/CT_Abdo.nii.gz",
    "inverse/bird.png",
    "inverse/default.dcm",
    "inverse/tiger.png",
    "inverse/sub-rat2_sample-data5_SEM.png",
    "inverse/woman.png",
    "inverse/t2s_uncropped.nii.gz",
    "inverse/00003.png",
    "inverse/CT_Philips.nii.gz",
    "inverse/dog.png",
    "inverse/Synthesized_FLASH25_Sagittal_1043.tiff",
    "inverse/baboon.bmp",
    "inverse/dicom_file01.dcm",
    "inverse/frog.png",
    "inverse/fei-sem-rbc.tif",
    "inverse/wikkie.png",
    "inverse/rommel.jpg",
    "3d/inverse/sub-spleen2_ct.nii.gz",
    "3d/inverse/sub-unf01_T2star.nii.gz",
    "3d/inverse/stent.npz",
]
SPLITS = {"tuning": TUNING, "calibration": CALIBRATION, "test": TEST}
#: The network is trained on these operators, and not on `denoise` or `superresolve`.
NETWORK_OPERATORS = [
    "variable_density",
    "radial",
    "random_pixels",
    "ct",
    "six_coils",
    "regular_lines",
    "blur",
    "random_lines",
    "partial_fourier",
    "hole",
]
OPERATORS = [*NETWORK_OPERATORS, "denoise", "superresolve"]
VOLUME_OPERATORS = ["variable_density", "regular_lines", "random_pixels"]
#: A volume has this many slices of the full in-plane size.
SLICE_COUNT = 16
NOISE_STDS = (0.004, 0.015)
DENOISING_FACTOR = 5
TEST_SIZE = 128
#: Every test image is measured with these operators, and with about two of the others. A test
#: volume has one scan.
QUICK_OPERATORS = [
    "variable_density",
    "random_pixels",
    "regular_lines",
    "random_lines",
    "partial_fourier",
    "hole",
    "denoise",
]
SLOW_TEST_OFFSET_COUNT = 5
#: Tuning and calibration cases draw their parameters from these.
SIZES = {"tuning": (32, 64, 64, 64, 96, 96, 96, 128), "calibration": (64, 96, 128)}
SLOW_OPERATORS = ["radial", "ct", "six_coils"]
SLOW_OPERATOR_SIZES = {"tuning": (32, 48, 64, 64), "calibration": (48, 64, 64, 96)}
DENSITIES, NOISE_FACTORS = (0.65, 1, 1, 1, 1.6), (0, 1, 1, 1, 1, 1, 4)
KNOWN_NOISE_FRACTION = 0.3
#: The fraction of a source's width that is used, and the factor by which the image is interpolated.
CROP_FRACTIONS, UPSAMPLING_FACTORS = (1, 1, 0.5, 0.25), (1, 1, 1, 1, 1, 1, 1, 1.5, 2, 3)
#: What lies beyond these operators' cutoff is the hardest to estimate, so each tuning source has
#: one more scan with them, of an image that is often interpolated.
CUTOFF_OPERATORS, CUTOFF_SIZE, CUTOFF_UPSAMPLING_FACTORS = (
    ["blur", "superresolve"],
    72,
    (1, 1, 1.5, 2, 3),
)
#: Each source is measured with this many of the operators.
OPERATOR_COUNTS = {"tuning": 4, "calibration": 5, "test": len(OPERATORS)}


def build_phantom(seed: int, size: int) -> np.ndarray:
    """Return random ellipses and rectangles of constant value. Odd seeds have antialiased edges."""
    rng, factor = np.random.default_rng(seed), 4 if seed % 2 else 1
    axis = np.linspace(-1, 1, factor * size)
    points = axis[:, None] + 1j * axis
    image = np.zeros(points.shape)
    for index in range(rng.integers(5, 25)):
        center = rng.uniform(-0.5, 0.5, 2) @ [1, 1j] if index else 0
        radii = rng.uniform(0.04, 0.35, 2) if index else rng.uniform(0.6, 0.9, 2)
        offsets = (points - center) * np.exp(1j * rng.uniform(0, np.pi))
        exponent = rng.choice([2, 2, 40])
        distance = (
            abs(offsets.real / radii[0]) ** exponent + abs(offsets.imag / radii[1]) ** exponent
        )
        image[distance < 1] = rng.uniform(0.1, 1)
    return image.reshape(size, factor, size, factor).mean((1, 3))


@functools.cache
def read_source(source: str, data_directory: Path) -> np.ndarray:
    """Return a source's gray image, or its volume if the name starts with `3d/`."""
    package, _, name = source.partition("/")
    if package == "pywt":
        return getattr(pywt.data, name)()
    path = {
        "skimage": Path(skimage.data_dir, name),
        "matplotlib": Path(matplotlib.get_data_path(), "sample_data", name),
        "pydicom": Path(pydicom.__file__).parent / "data/test_files" / name,
        "3d": data_directory / name,
    }.get(package, data_directory / source)
    if path.is_dir():
        path = min(path.iterdir())
    if path.name.endswith(".nii.gz"):
        volume = np.moveaxis(nibabel.load(path).get_fdata().squeeze(), -1, 0)
        return volume if package == "3d" else volume[len(volume) // 2].copy()
    if path.name.endswith(".ima.gz"):
        return np.frombuffer(gzip.decompress(path.read_bytes()), ">u2").reshape(256, 256)
    if path.suffix == ".mat":
        kspace = torch.from_numpy(scipy.io.loadmat(path)["data"])
        return compute_centered_ifft(kspace, (0, 1)).abs().numpy()
    if path.suffix == ".npy":
        return np.moveaxis(np.load(path), -1, 0) if package == "3d" else abs(np.load(path)[0])
    if path.suffix == ".npz":
        return np.load(path)["arr_0" if package == "3d" else "elevation"]
    if path.suffix == ".dcm":
        pixels = pydicom.dcmread(path).pixel_array
        return pixels.mean(-1) if pixels.ndim == 3 else pixels
    return np.asarray(Image.open(path).convert("F"))


def load_image(
    source: str, data_directory: Path, size: int, crop_fraction=1.0, upsampling_factor=1.0
) -> torch.Tensor:
    """Return a central square at `size` x `size`, with values from 0 to about 1."""
    package, _, name = source.partition("/")
    if package == "phantom":
        return torch.tensor(build_phantom(int(name), size)).float()
    if package == "shepp_logan":
        phantom = skimage.data.shepp_logan_phantom()
        return torch.tensor(skimage.transform.resize(phantom, (size, size), int(name))).float()
    array = read_source(source, data_directory).astype(np.float32)
    height, width = array.shape[-2:]
    side = min(height, width, max(size, round(crop_fraction * min(height, width))))
    array = array[..., (height - side) // 2 :, (width - side) // 2 :][..., :side, :side]

    def resize_plane(plane: np.ndarray) -> np.ndarray:
        coarse = Image.fromarray(plane).resize([round(size / upsampling_factor)] * 2, Image.LANCZOS)
        return np.asarray(coarse.resize((size, size), Image.BICUBIC))

    if array.ndim == 3:
        start = (len(array) - SLICE_COUNT) // 2
        array = np.stack([resize_plane(plane) for plane in array[start : start + SLICE_COUNT]])
    else:
        array = resize_plane(array)
    return torch.tensor((array - array.min()) / (np.quantile(array, 0.999) - array.min())).float()


def build_coil_maps(size: int, coil_count: int) -> torch.Tensor:
    """Return the maps of coils on a circle, with a root sum of squares of 1."""
    rows, columns = torch.meshgrid([torch.linspace(-1, 1, size)] * 2, indexing="ij")
    centers = 1.5 * torch.exp(2j * math.pi * torch.arange(coil_count) / coil_count)
    maps = 1 / (torch.complex(columns, rows) - centers[:, None, None])
    return maps / maps.abs().square().sum(0).sqrt()


def build_operator(name: str, shape: tuple[int, ...], seed: int, density: float = 1.0):
    """Return an operator. `density` scales its number of samples, or its resolution."""
    size, generator = shape[-1], torch.Generator().manual_seed(seed)
    rows = (torch.arange(size) - size // 2)[:, None]
    is_center, view_count = rows.abs() < 5 * size / 96, round(28 * density * size / 96)
    is_regular = rows % round(4 / density) == 0
    match name:
        case "variable_density":
            radius = torch.fft.fftshift(compute_frequency_radius(shape))
            probability = 0.012 * density / (radius**2 + 0.002) ** 0.8 * (len(shape) - 1)
            mask = torch.rand(shape, generator=generator) < probability
            return CartesianSense(mask | (radius < 0.06))
        case "random_lines":
            lines = torch.rand(size, 1, generator=generator) < 0.19 * density
            return CartesianSense((lines | is_center).expand(shape))
        case "six_coils":
            mask = (is_regular | is_center).expand(shape)
            return CartesianSense(mask, build_coil_maps(size, 6))
        case "regular_lines":
            return CartesianSense((is_regular | (rows.abs() < 9 * size / 96)).expand(shape))
        case "partial_fourier":
            return CartesianSense((rows > -density * size / 8).expand(shape))
        case "radial":
            angles = np.arange(view_count) * np.pi / 1.618034
            radii = (np.arange(2 * size) - size + 0.5) / 2
            trajectory = np.stack([np.outer(f(angles), radii) for f in (np.sin, np.cos)], -1)
            return NonCartesianSense(trajectory, shape)
        case "ct":
            return ParallelBeam(shape, (np.arange(view_count) + 0.3) * np.pi / view_count)
        case "random_pixels":
            return MaskedIdentity(shape, torch.rand(shape, generator=generator) < 0.3 * density)
        case "hole":
            mask = torch.ones(shape, dtype=torch.bool)
            top, left = round(30 * size / 96), round(40 * size / 96)
            side = round(min(24, size / 4) / density)
            mask[top : top + side, left : left + side] = False
            return MaskedIdentity(shape, mask)
        case "blur":
            return Blur(shape, build_gaussian_kernel(1.2 / density, len(shape)))
        case "denoise":
            return MaskedIdentity(shape)
        case "superresolve":
            return Downsampling(shape, 2 if density >= 1 else 4)
    raise ValueError(f"operator must be one of {OPERATORS}; got {name!r}")


def simulate_case(
    image: torch.Tensor, operator_name: str, seed: int, density=1.0, noise_factor=1.0
):
    """Return the truth, the operator, its measurements and their noise level."""
    operator = build_operator(operator_name, tuple(image.shape), seed, density)
    size = image.shape[-1]
    if operator.dtype.is_complex:
        rows, columns = torch.meshgrid([torch.linspace(-1, 1, size)] * 2, indexing="ij")
        image = image * torch.exp(1j * (0.8 * columns + 0.5 * rows**2))
    noise_std = noise_factor * NOISE_STDS[(seed + OPERATORS.index(operator_name)) % 2]
    if operator_name == "ct":
        noise_std *= math.sqrt(size * len(operator.angles)) / 3
    if operator_name == "denoise":
        noise_std *= DENOISING_FACTOR
    noise = operator.sample_noise(torch.Generator().manual_seed(1000 + seed))
    return image, operator, operator(image) + noise_std * noise, noise_std


@dataclass(frozen=True)
class Case:
    """One simulated scan. `seed` is the index of `source` in its split."""

    source: str
    seed: int
    operator_name: str
    size: int = TEST_SIZE
    density: float = 1.0
    noise_factor: float = 1.0
    is_noise_known: bool = False
    crop_fraction: float = 1.0
    upsampling_factor: float = 1.0

    @property
    def name(self) -> str:
        """A name that is unique in the case's split."""
        return f"{self.seed:02}-{self.operator_name}-{self.size}"

    def simulate_scan(self, data_directory: Path):
        """Return the result of `simulate_case`."""
        image = load_image(
            self.source, data_directory, self.size, self.crop_fraction, self.upsampling_factor
        )
        return simulate_case(image, self.operator_name, self.seed, self.density, self.noise_factor)


def list_cases(split: str) -> list[Case]:
    """Return the scans of a split, ordered so that every prefix is balanced.

    Tuning and calibration cases vary in size, sampling density, noise and sharpness.
    """
    rng, cases = np.random.default_rng(list(SPLITS).index(split)), []
    for offset in range(OPERATOR_COUNTS[split]):
        for seed, source in enumerate(SPLITS[split]):
            name = OPERATORS[(seed + 5 * offset) % len(OPERATORS)]
            is_volume = source.startswith("3d/")
            if is_volume and name not in VOLUME_OPERATORS:
                continue
            if split == "test":
                if is_volume and name != VOLUME_OPERATORS[seed % len(VOLUME_OPERATORS)]:
                    continue
                if name in QUICK_OPERATORS or offset < SLOW_TEST_OFFSET_COUNT:
                    cases.append(Case(source, seed, name))
                continue
            sizes = SLOW_OPERATOR_SIZES[split] if name in SLOW_OPERATORS else SIZES[split]
            size = 48 if is_volume else int(rng.choice(sizes))
            density = float(rng.choice(DENSITIES))
            noise_factor = float(rng.choice(NOISE_FACTORS)) or float(name == "denoise")
            is_noise_known = bool(rng.random() < KNOWN_NOISE_FRACTION)
            sharpness = [float(rng.choice(v)) for v in (CROP_FRACTIONS, UPSAMPLING_FACTORS)]
            cases.append(
                Case(source, seed, name, size, density, noise_factor, is_noise_known, *sharpness)
            )
    if split == "tuning":
        cases += [
            replace(
                case,
                operator_name=CUTOFF_OPERATORS[case.seed % 2],
                size=CUTOFF_SIZE,
                upsampling_factor=float(rng.choice(CUTOFF_UPSAMPLING_FACTORS)),
            )
            for case in {case.source: case for case in cases}.values()
            if not case.source.startswith("3d/")
        ]
    return cases
