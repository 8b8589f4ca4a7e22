"""Evaluate `compare` with 1% of the true samples, beside the interval that they give alone.

Usage: python benchmarks/validation.py DATA [--split tuning]
"""

import argparse
import io
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from inverse_cases import read_source
from PIL import Image
from scipy import stats
from scipy.fft import dctn, idctn
from scipy.ndimage import gaussian_filter, median_filter
from skimage.restoration import denoise_tv_chambolle

from fieldbound.estimation.validation import SampledError

SOURCES = {
    "tuning": [
        *(
            f"skimage/{name}.png"
            for name in ("camera", "chelsea", "brick", "cell", "coffee", "page")
        ),
        *(f"skimage/{name}.jpg" for name in ("retina", "hubble_deep_field")),
        *(f"images/{name}.png" for name in ("0063x4", "0131x4", "chest")),
        "mri/mni152_t1_1mm.nii.gz",
    ],
    "test": [
        *(f"inverse/kodim{index:02}.png" for index in (1, 5, 8, 19, 23)),
        *(f"inverse/set12_{index:02}.png" for index in (2, 5, 9)),
        *(f"inverse/{name}.dcm" for name in ("693_UNCR", "MR2_UNCR", "RG3_UNCR", "US1_UNCR")),
        *(f"inverse/{name}.nii.gz" for name in ("MR_Gd", "Iguana", "chris_PD")),
    ],
}
SIDES = (256, 192, 128)
SAMPLED_FRACTION, DRAW_COUNT, LEVEL = 0.01, 6, 0.9


def compress_jpeg(image, quality):
    """Return the image after a round trip through JPEG."""
    stream = io.BytesIO()
    Image.fromarray(np.uint8(255 * image + 0.5)).save(stream, "JPEG", quality=quality)
    return np.float32(Image.open(stream)) / 255


def fit_briefly(image, width):
    """Return a Fourier feature network's output after 120 steps, far from convergence."""
    axis = torch.linspace(-1, 1, len(image))
    phases = torch.cartesian_prod(axis, axis) @ (12 * torch.randn(2, width))
    features, target = torch.cat([phases.sin(), phases.cos()], 1), torch.tensor(image).view(-1, 1)
    network = torch.nn.Sequential(
        torch.nn.Linear(2 * width, width), torch.nn.ReLU(), torch.nn.Linear(width, 1)
    )
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    for _ in range(120):
        indices = torch.randint(len(target), (1024,))
        optimizer.zero_grad()
        (network(features[indices]) - target[indices]).square().mean().backward()
        optimizer.step()
    return network(features).detach().numpy().reshape(image.shape)


def build_ladders(image, index, rng):
    """Return the truth and three reconstructions, from the worst to the best, for each kind."""
    noisy = np.float32(image + rng.uniform(0.03, 0.1) * rng.standard_normal(image.shape))
    denoise, strengths = [
        (denoise_tv_chambolle, (0.2, 0.1, 0.05)),
        (gaussian_filter, (2, 1.3, 0.8)),
        (median_filter, (7, 5, 3)),
    ][index // len(SIDES) % 3]
    axis, coefficients = np.arange(len(image)), dctn(image)
    order = np.maximum.outer(axis, axis) / len(image)
    tone = rng.uniform(0.01, 0.05) * np.cos(2.6 * axis[:, None] + 2.2 * axis)
    return {
        "denoisers": (image, [denoise(noisy, strength) for strength in strengths]),
        "undertrained models": (image, [fit_briefly(image, width) for width in (24, 40, 64)]),
        "JPEG at quality 85 to 95": (image, [compress_jpeg(image, q) for q in (85, 90, 95)]),
        "a hidden tone": (
            image + tone,
            [idctn(coefficients * (order < cutoff)) for cutoff in (0.3, 0.45, 0.6)],
        ),
        "Student's t errors, 3 degrees of freedom": (
            image,
            [image + scale * rng.standard_t(3, image.shape) for scale in (0.03, 0.02, 0.01)],
        ),
    }


def estimate_from_samples(errors, sample_count):
    """Return the l2 error and its limits, from the t interval of the logarithm of a mean square."""
    squares = errors**2
    relative_error = stats.sem(squares) / squares.mean()
    half_width = stats.t.ppf((1 + LEVEL) / 2, len(squares) - 1) * relative_error
    return np.sqrt(sample_count * squares.mean() * np.exp([0, -half_width, half_width]))


def score_draw(truth, output, others, rng):
    """Return the miss, the coverage and the half-width of our estimate, then of the baseline."""
    validation = np.full_like(truth, np.nan)
    indices = rng.choice(truth.size, round(SAMPLED_FRACTION * truth.size), replace=False)
    validation.flat[indices] = truth.flat[indices]
    ours = SampledError(output, others, validation).estimate_error(LEVEL, np.ones_like(truth, bool))
    baseline = estimate_from_samples((output - truth).flat[indices], truth.size)
    actual, scores = np.linalg.norm(output - truth), []
    for l2, low, high in ((ours.l2, ours.low, ours.high), baseline):
        miss, half_width = abs(20 * math.log10(l2 / actual)), 10 * math.log10(high / low)
        scores += [miss, low <= actual <= high, half_width]
    return scores


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=SOURCES, default="test")
    arguments, rng, scores = parser.parse_args(), np.random.default_rng(0), defaultdict(list)
    torch.manual_seed(0)
    for index, source in enumerate(SOURCES[arguments.split]):
        side = SIDES[index % len(SIDES)]
        image = Image.fromarray(np.float32(read_source(source, arguments.data)))
        image = np.asarray(image.resize((side, side)))
        image = np.round(255 * (image - image.min()) / np.ptp(image)) / 255
        for kind, (truth, ladder) in build_ladders(image, index, rng).items():
            truth, small, middle, large = (np.float32(a)[..., None] for a in (truth, *ladder))
            cases = ((middle, []), (small, [large, middle]), (large, [small, middle]))
            for output, others in DRAW_COUNT * cases:
                row = score_draw(truth, output, others, rng)
                scores[kind].append(row)
                if not others:
                    scores[f"{kind}, without a ladder"].append(row)
    print("| reconstructions | median miss, dB | covers | half-width, dB |", end="")
    print(" samples alone: miss | covers | half-width |\n" + 7 * "|---" + "|")
    for kind, rows in scores.items():
        medians, means = np.median(rows, 0), np.mean(rows, 0)
        cells = (f"{medians[i]:.2f} | {means[i + 1]:.0%} | {medians[i + 2]:.2f}" for i in (0, 3))
        print(f"| {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
