"""The cases of `noise.py`: noise that is not white, and images that the correction has not seen."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from inverse_cases import TEST, TUNING, build_operator, load_image
from PIL import Image

from fieldbound.inverse.fourier import apply_circulant, compute_frequency_radius
from fieldbound.inverse.operators.identity import MaskedIdentity

#: Photographs whose truth is the mean of 500 frames (Nam et al. 2016), in DATA/camera.
CAMERA_SOURCES = {
    "tuning": [f"{name}_iso3200_{index}" for name in ("5dmark3", "d600") for index in (1, 2, 3)],
    "test": [f"d800_iso{iso}_{index}" for iso in (1600, 3200, 6400) for index in (1, 2, 3)],
}
SOURCES = {
    split: [source for source in sources if not source.startswith("3d/")]
    for split, sources in (("tuning", TUNING), ("test", TEST))
}
OPERATORS = ["denoise", "blur", "random_pixels", "superresolve"]
CORRELATED_KINDS = ["smoothed", "zero_filled", "ramp_filtered"]
NOISE_KINDS = ["white", *CORRELATED_KINDS, "poisson", "rician", "zero_filled_rician", "mixed"]
#: The noise's standard deviation is log-uniform in these ranges. For Poisson noise, it is that at
#: an intensity of 0.5.
DENOISING_STD_RANGE, STD_RANGE = (0.015, 0.12), (0.004, 0.05)
IMAGE_SIZE, CAMERA_SIZE, FIT_SIZES = 128, 128, (64, 96, 96, 128)
SIZES = {"denoise": 96, "blur": 64, "random_pixels": 64, "superresolve": 96}


def build_noise_filter(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> torch.Tensor:
    """Return a transfer function with a random width. It is 1 for uncorrelated noise."""
    radius = compute_frequency_radius(shape)
    if kind == "smoothed":
        return torch.exp(-2 * (math.pi * rng.uniform(0.5, 1.2) * radius) ** 2)
    if kind == "ramp_filtered":  # as after filtered back projection with a Hann window
        return radius.sqrt() * torch.cos(
            math.pi / 2 * (radius / rng.uniform(0.35, 0.6)).clamp(0, 1)
        )
    if kind.startswith("zero_filled"):
        rows, columns = (torch.fft.fftfreq(n).abs() < rng.uniform(0.23, 0.4) for n in shape)
        return (rows[:, None] & columns).float()
    return torch.ones(shape)


def add_noise(values: torch.Tensor, kind: str, std: float, rng: np.random.Generator):
    """Return `values` with noise of one of `NOISE_KINDS`."""
    if kind == "mixed":  # as after demosaicing, followed by weaker white noise
        return add_noise(add_noise(values, "smoothed", std, rng), "white", 0.4 * std, rng)
    if kind == "poisson":
        gain = std**2 / 0.5
        return torch.tensor(gain * rng.poisson(values.clamp(min=0).numpy() / gain)).float()
    transfer = build_noise_filter(kind, tuple(values.shape), rng)
    transfer = transfer * std / transfer.square().mean().sqrt()
    real, imaginary = (
        apply_circulant(transfer, torch.tensor(white).float(), (0, 1))
        for white in rng.standard_normal((2, *values.shape))
    )
    return torch.hypot(values + real, imaginary) if kind.endswith("rician") else values + real


@dataclass(frozen=True)
class NoiseCase:
    """One scan. `kind` is one of `NOISE_KINDS`, "camera", "interpolated" or "sparse"."""

    source: str
    seed: int
    operator_name: str
    kind: str
    size: int = IMAGE_SIZE

    @property
    def name(self) -> str:
        """A name that is unique in the case's split."""
        return f"{self.kind}-{self.operator_name}-{self.seed:02}"

    def simulate_scan(self, data_directory: Path):
        """Return the truth, the operator and its measurements."""
        rng = np.random.default_rng(list(self.name.encode()))
        if self.kind == "camera":
            truth, measurements = (
                load_photograph(data_directory / f"camera/{self.source}_{suffix}.png")
                for suffix in ("mean", "real")
            )
            return truth, MaskedIdentity(truth.shape, channel_axis=-1), measurements
        upsampling_factor = 2 if self.kind == "interpolated" else 1
        crop_fraction = rng.choice([1, 0.5])
        truth = load_image(self.source, data_directory, self.size, crop_fraction, upsampling_factor)
        std_range = DENOISING_STD_RANGE if self.operator_name == "denoise" else STD_RANGE
        std, kind = math.exp(rng.uniform(*np.log(std_range))), self.kind
        if kind in ("interpolated", "sparse"):
            std, kind = STD_RANGE[0], "white"
        if self.kind == "sparse":
            is_bright = rng.random(truth.shape) < 10 ** rng.uniform(-3.3, -2)
            truth = (
                0.05 * truth + torch.tensor(is_bright * rng.uniform(0.3, 1, truth.shape)).float()
            )
        density = 1.6 if self.operator_name == "random_pixels" else 1
        operator = build_operator(self.operator_name, tuple(truth.shape), self.seed, density)
        unmasked = truth if self.operator_name == "random_pixels" else operator(truth)
        return truth, operator, add_noise(unmasked, kind, std, rng) * operator.mask


def list_fit_cases() -> list[NoiseCase]:
    """Return the scans of the tuning sources on which correlated noise is told from texture."""
    cases = []
    for seed, source in enumerate(SOURCES["tuning"]):
        for offset, name in enumerate(OPERATORS):
            index = seed + offset
            kinds = ["white", "interpolated", ("poisson", "rician")[index % 2]]
            kinds += np.roll(CORRELATED_KINDS, index)[:2].tolist()
            size = IMAGE_SIZE if name == "superresolve" else FIT_SIZES[index % len(FIT_SIZES)]
            cases += [NoiseCase(source, seed, name, kind, size) for kind in kinds]
    return cases + list_camera_cases("tuning")


def list_noise_cases(split: str) -> list[NoiseCase]:
    """Return the scans of the table, ordered so that every prefix is balanced."""
    cases, photographs = [], list_camera_cases(split)
    for seed, source in enumerate(SOURCES[split]):
        other_kinds = [NOISE_KINDS[1 + (seed + step) % 6] for step in (0, 3)]
        pairs = [("denoise", kind) for kind in NOISE_KINDS]
        pairs += [(OPERATORS[1 + seed // 2 % 3], kind) for kind in other_kinds]
        pairs += [("superresolve", "interpolated"), ("random_pixels", "sparse")]
        cases += [NoiseCase(source, seed, name, kind, SIZES[name]) for name, kind in pairs]
        cases += photographs[seed : seed + 1]
    return cases


def list_camera_cases(split: str) -> list[NoiseCase]:
    """Return the photographs of a split."""
    sources = enumerate(CAMERA_SOURCES[split])
    return [NoiseCase(source, seed, "denoise", "camera") for seed, source in sources]


def load_photograph(path: Path) -> torch.Tensor:
    """Return the central (rows, columns, 3) square of a photograph, from 0 to 1."""
    pixels = np.asarray(Image.open(path).convert("RGB"), np.float32) / 255
    top, left = ((length - CAMERA_SIZE) // 2 for length in pixels.shape[:2])
    return torch.tensor(pixels[top : top + CAMERA_SIZE, left : left + CAMERA_SIZE])
