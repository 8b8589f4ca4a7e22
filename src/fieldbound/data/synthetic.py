"""Built-in signals, each generated at the requested resolution."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from fieldbound.data.formats.loaded_array import LoadedArray


def load_camera_image(length: int) -> LoadedArray:
    """Load scikit-image's `camera`, by Lav Varshney (CC0)."""
    from skimage.data import camera

    pixels = np.asarray(Image.fromarray(camera()).resize((length, length)))
    return LoadedArray(pixels, "yx", 255, bit_depth=8)


def generate_bandlimited(axis_count: int, length: int, label: float = 0.9) -> LoadedArray:
    """Generate uniform noise with a radial low-pass filter, scaled to [0, 1].

    Args:
        axis_count: The number of axes.
        length: The number of samples per axis.
        label: The paper's bandwidth label. 0.9 gives a cutoff of 0.495 cycles per sample.
    """
    cutoff = (0.0015 + 0.6985 * (300 ** ((10 * label - 1) / 8) - 1) / 299) / math.sqrt(2)
    noise = np.random.default_rng(0).random((length,) * axis_count)
    frequencies = np.meshgrid(*[np.fft.fftfreq(length)] * axis_count, indexing="ij", sparse=True)
    is_in_passband = sum(f**2 for f in frequencies) <= cutoff**2
    values = np.fft.ifftn(np.fft.fftn(noise) * is_in_passband).real
    return LoadedArray((values - values.min()) / (np.ptp(values) or 1), "zyx"[-axis_count:])


def generate_spheres(axis_count: int, length: int, label: float = 0.3) -> LoadedArray:
    """Generate discs or balls of radius `length / (100 * label)` that fill 10% of the domain."""
    radius = 1 / (100 * label)
    volume = math.pi * radius**2 if axis_count == 2 else 4 / 3 * math.pi * radius**3
    centers = np.random.default_rng(0).uniform(radius, 1 - radius, (int(0.1 / volume), axis_count))
    coordinates = (np.arange(length) + 0.5) / length
    is_inside = np.zeros((length,) * axis_count, bool)
    for center in centers:
        box = np.ix_(*(np.abs(coordinates - c) <= radius for c in center))
        squared_distance = sum(
            (coordinates[index] - c) ** 2 for index, c in zip(box, center, strict=True)
        )
        is_inside[box] |= squared_distance <= radius**2
    return LoadedArray(is_inside, "zyx"[-axis_count:])


def generate_stripes(length: int) -> LoadedArray:
    """Generate a Gaussian plus stripes near the Nyquist frequency: a non-convex error curve."""
    rows, columns = np.indices((length, length)) / length - 0.5
    gaussian = np.exp(-(rows**2 + columns**2) / 0.02)
    return LoadedArray(
        0.1 + 0.7 * gaussian + 0.1 * np.sin(2 * np.pi * int(0.47 * length) * columns), "yx"
    )


def generate_phantom(length: int) -> LoadedArray:
    """Generate the Shepp-Logan phantom with added texture and a smooth phase."""
    from skimage.data import shepp_logan_phantom

    magnitude = np.asarray(Image.fromarray(shepp_logan_phantom()).resize((length, length))).clip(
        0, 1
    )
    texture = np.asarray(generate_bandlimited(2, length, label=0.7).array)
    rows, columns = np.indices(magnitude.shape) / length - 0.5
    return LoadedArray(
        np.sqrt(magnitude) * (0.7 + 0.3 * texture) * np.exp(2j * (rows + columns**2)), "yx"
    )


#: The factory and the default resolution of each signal, by name.
BUILTIN_SIGNALS: dict[str, tuple[Callable[[int], LoadedArray], int]] = {
    "picture": (load_camera_image, 128),
    "bandlimited2d": (partial(generate_bandlimited, 2), 128),
    "bandlimited3d": (partial(generate_bandlimited, 3), 64),
    "spheres2d": (partial(generate_spheres, 2), 128),
    "spheres3d": (partial(generate_spheres, 3), 64),
    "phantom": (generate_phantom, 128),
    "stripes": (generate_stripes, 128),
}
