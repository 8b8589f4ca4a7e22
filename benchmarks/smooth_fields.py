"""Synthetic fields that are smooth and not periodic, for calibrating Grid's cosine basis."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

#: Takes (axis_count, *shape) coordinates in [0, 1], and returns (*shape) values.
FieldGenerator = Callable[[np.ndarray, np.random.Generator], np.ndarray]

SHAPES = [(64, 64), (128, 128), (48, 96), (30, 50), (32, 28, 24), (2000,)]


def _project_points(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the signed distance to a random hyperplane."""
    normal = rng.normal(size=len(points))
    center = rng.uniform(0.2, 0.8, len(points))
    return (np.moveaxis(points, 0, -1) - center) @ normal / np.linalg.norm(normal)


def _compute_distance(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.linalg.norm(np.moveaxis(points, 0, -1) - rng.random(len(points)), axis=-1)


def generate_matern(
    points: np.ndarray, rng: np.random.Generator, smoothness: float, period: int | None = None
) -> np.ndarray:
    """Crop a Matern random field from a domain twice as long, except along axis `period`."""
    shape = points.shape[1:]
    padded = [n if axis == period else 2 * n for axis, n in enumerate(shape)]
    frequencies = np.ix_(*(np.fft.fftfreq(n) * max(shape) for n in padded))
    squares = sum(f**2 for f in frequencies) + rng.uniform(0.5, 3) ** 2
    amplitudes = squares ** (-(smoothness + len(shape) / 2) / 2)
    field = np.fft.ifftn(np.fft.fftn(rng.normal(size=padded)) * amplitudes).real
    field = field[tuple(map(slice, shape))]
    return (field - field.mean()) / field.std()


def generate_zonal(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a latitude profile with eddies that are periodic along the last axis."""
    eddies = generate_matern(points, rng, rng.uniform(0.7, 2.5), period=len(points) - 1)
    return np.cos(3 * points[0] - rng.uniform(1, 2)) + 0.2 * eddies


def generate_coast(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a gradient with a rough field on one side of an irregular boundary."""
    is_land = generate_matern(points, rng, 1.5) > 0
    terrain = 0.1 * (1 + generate_matern(points, rng, 0.5))
    return (
        2 * _project_points(points, rng) + 0.2 * generate_matern(points, rng, 2) + is_land * terrain
    )


def generate_bumps(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a sum of Gaussians."""
    widths = rng.uniform(0.05, 0.4, 8)
    return sum(rng.normal() * np.exp(-((_compute_distance(points, rng) / w) ** 2)) for w in widths)


def generate_waves(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a ramp plus a few plane waves."""
    waves = [np.sin(k * _project_points(points, rng) + k) / k for k in rng.uniform(3, 25, 3)]
    return _project_points(points, rng) + sum(waves)


def generate_fronts(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate two meandering fronts."""
    meander = 0.05 * np.sin(8 * _project_points(points, rng))
    return sum(
        np.tanh((_project_points(points, rng) + meander) / w) for w in rng.uniform(0.02, 0.15, 2)
    )


def generate_potential(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate the softened potential of a few point charges."""
    radii = rng.uniform(0.03, 0.2, 4)
    return sum(rng.normal() / np.hypot(_compute_distance(points, rng), r) for r in radii)


def generate_noisy(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a smooth field with weak white noise."""
    noise = 10 ** rng.uniform(-3, -1) * rng.normal(size=points.shape[1:])
    return generate_matern(points, rng, rng.uniform(1.5, 4)) + noise


def generate_quantized(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a smooth field that is stored with few significant digits."""
    step = 10 ** rng.uniform(-3, -1)
    return step * np.round(generate_matern(points, rng, rng.uniform(2, 5)) / step)


def generate_two_scale(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a smooth field plus a weak rough one."""
    rough = 10 ** rng.uniform(-2.5, -1) * generate_matern(points, rng, rng.uniform(0.1, 0.8))
    return generate_matern(points, rng, rng.uniform(2, 5)) + rough


def generate_layered(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a field that is much rougher along the first axis than along the others."""
    profile = np.cumsum(rng.normal(size=points.shape[1])) / np.sqrt(points.shape[1])
    layers = profile.reshape(-1, *[1] * (len(points) - 1)) * generate_matern(points, rng, 4)
    return generate_matern(points, rng, rng.uniform(1, 3)) + rng.uniform(0.05, 0.5) * layers


def generate_filtered(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a rough field after numerical diffusion, with weak white noise."""
    field = gaussian_filter(
        generate_matern(points, rng, rng.uniform(0.3, 1.5)), rng.uniform(0.6, 3)
    )
    return field + 10 ** rng.uniform(-4, -2) * rng.normal(size=field.shape)


def generate_regridded(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a field that was interpolated from a coarser lattice."""
    field, factor = generate_matern(points, rng, rng.uniform(0.7, 2.5)), rng.uniform(1.2, 3.5)
    coordinates = np.indices(field.shape) / factor + 1
    return map_coordinates(field, coordinates, order=rng.choice([1, 3]), mode="nearest")


GENERATORS: dict[str, FieldGenerator] = {
    "rough": lambda points, rng: generate_matern(points, rng, rng.uniform(0.3, 1)),
    "medium": lambda points, rng: generate_matern(points, rng, rng.uniform(1, 2)),
    "smooth": lambda points, rng: generate_matern(points, rng, rng.uniform(2, 5)),
    "zonal": generate_zonal,
    "coast": generate_coast,
    "bumps": generate_bumps,
    "waves": generate_waves,
    "fronts": generate_fronts,
    "potential": generate_potential,
    "noisy": generate_noisy,
    "quantized": generate_quantized,
    "two_scale": generate_two_scale,
    "layered": generate_layered,
    "filtered": generate_filtered,
    "regridded": generate_regridded,
}


def generate_smooth_fields(seed: int) -> dict[str, list[np.ndarray]]:
    """Return each generator's float32 (*shape, 1) fields, one for each of `SHAPES`."""
    rng = np.random.default_rng(seed)
    lattices = [
        np.stack(np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij"))
        for shape in SHAPES
    ]
    return {
        name: [generate(points, rng).astype(np.float32)[..., None] for points in lattices]
        for name, generate in GENERATORS.items()
    }
