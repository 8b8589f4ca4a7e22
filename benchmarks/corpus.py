"""Write the signals that the estimates are calibrated on, and those that they are evaluated on.

    python benchmarks/corpus.py DATA OUT

OUT/calibration and OUT/test each get one directory for each source image or patient. No source
is in both. DATA holds the files listed in docs/benchmarks.md; the rest come with scikit-image.
"""

import sys
from pathlib import Path

import numpy as np
import skimage
from PIL import Image
from scipy.io import loadmat

from fieldbound.data.load import load_signal

#: Each source's variants. `crop` keeps the native resolution; `line` joins some rows end to end.
CALIBRATION = {
    "images/0131x4.png": ["128", "128 colour", "128 crop"],
    "images/0007x4.png": ["128", "128 noisy", "64"],
    "images/0010x4.png": ["256", "128 crop", "64 colour"],
    "images/0029x4.png": ["128", "96 colour noisy", "192 crop"],
    "images/chest.png": ["256", "128 noisy", "line"],
    "scenes/lego/train/r_0.png": ["128", "96 colour"],
    "skimage/camera.png": ["128", "256 noisy", "128 crop"],
    "skimage/brick.png": ["128", "96 crop", "line"],
    "skimage/coffee.png": ["128 colour", "64 noisy", "line"],
    "skimage/moon.png": ["128", "128 crop", "line"],
    "skimage/text.png": ["128", "128 crop noisy"],
    "skimage/cell.png": ["128", "96 noisy"],
    "skimage/hubble_deep_field.jpg": ["128", "96 colour crop"],
    "skimage/logo.png": ["128", "64 colour"],
    "spheres2d": ["128"],
    "spheres3d": ["40"],
    "volumes/dragon_sparse.npy": ["48", "32 noisy"],
    "mri/mni152_t1_1mm.nii.gz": ["48", "32 crop"],
    "awkward/bigendian.nii": ["native"],
    "skimage/color.png": ["line noisy", "96 colour"],
}
TEST = {
    "images/0063x4.png": ["256"],
    "images/0064x4.png": ["128 colour"],
    "awkward/exif_rotated.jpg": ["128"],
    "scenes/fox/images/0001.jpg": ["128 colour"],
    "mri/head_1coil_full_kspace.mat": ["native"],
    "skimage/astronaut.png": ["256"],
    "skimage/chelsea.png": ["128 colour noisy"],
    "skimage/clock_motion.png": ["128"],
    "skimage/coins.png": ["128 noisy"],
    "skimage/grass.png": ["128 crop"],
    "skimage/gravel.png": ["128"],
    "skimage/horse.png": ["128"],
    "skimage/ihc.png": ["128 colour crop"],
    "skimage/microaneurysms.png": ["native"],
    "skimage/motorcycle_left.png": ["128"],
    "skimage/page.png": ["128 crop"],
    "skimage/phantom.png": ["128 noisy"],
    "skimage/retina.jpg": ["128"],
    "skimage/rocket.jpg": ["256 noisy"],
    "mri/subject_t1.nii.gz": ["64"],
    "awkward/scl_slope.nii.gz": ["native"],
    "awkward/singleton_4th_axis.nii.gz": ["native"],
}
#: The same split with smaller signals, on which `calibrate_networks.py` trains in minutes.
SMALL_CALIBRATION = {
    "images/0131.png": ["64", "64 colour crop"],
    "images/0007x4.png": ["64 noisy", "128"],
    "images/0010x4.png": ["80 crop", "48 colour"],
    "images/0029x4.png": ["64 colour noisy", "64 colour crop"],
    "images/chest.png": ["96", "line"],
    "scenes/lego/train/r_0.png": ["64 colour"],
    "skimage/camera.png": ["128 noisy", "64 crop"],
    "skimage/brick.png": ["80 crop"],
    "skimage/coffee.png": ["48 colour crop", "line"],
    "skimage/moon.png": ["64", "96 crop"],
    "skimage/text.png": ["64 crop noisy"],
    "skimage/cell.png": ["80"],
    "skimage/hubble_deep_field.jpg": ["48 colour crop", "64"],
    "skimage/logo.png": ["48 colour"],
    "spheres2d": ["64"],
    "volumes/dragon_sparse.npy": ["24 noisy"],
    "mri/mni152_t1_1mm.nii.gz": ["24 crop"],
    "awkward/bigendian.nii": ["24"],
    "skimage/color.png": ["line noisy", "48 colour"],
}
SMALL_TEST = {
    "images/0063x4.png": ["128"],
    "images/0064x4.png": ["64 colour"],
    "awkward/exif_rotated.jpg": ["64 colour crop"],
    "scenes/fox/images/0001.jpg": ["48 colour"],
    "skimage/astronaut.png": ["64 colour crop"],
    "skimage/chelsea.png": ["48 colour noisy"],
    "skimage/clock_motion.png": ["64"],
    "skimage/coins.png": ["80 noisy"],
    "skimage/grass.png": ["64 crop"],
    "skimage/gravel.png": ["line"],
    "skimage/horse.png": ["64"],
    "skimage/ihc.png": ["48 colour crop"],
    "skimage/microaneurysms.png": ["native"],
    "skimage/motorcycle_left.png": ["96"],
    "skimage/page.png": ["80 crop"],
    "skimage/phantom.png": ["64 noisy"],
    "skimage/retina.jpg": ["64"],
    "skimage/rocket.jpg": ["96 noisy"],
    "mri/subject_t1.nii.gz": ["24"],
    "awkward/scl_slope.nii.gz": ["24 crop"],
}
#: Signals above 128 x 128 points, for FFN's sublattices. With each variant is the factor that
#: scales its automatic ladder, as the compute budget does on still larger signals.
FFN_CALIBRATION = [
    ("inverse/sub-spleen2_ct.nii.gz", "native", 0.2),
    ("inverse/chris_PD.nii.gz", "32 crop", 1),
    ("mri/mni152_t1_1mm.nii.gz", "96", 0.15),
    ("images/0007x4.png", "144 colour", 1),
    ("inverse/kodim13.png", "native colour", 0.15),
    ("images/chest.png", "256", 1),
    ("inverse/fei-sem-rbc.tif", "1024 crop", 0.15),
    ("skimage/camera.png", "192 noisy", 1),
    ("images/0131.png", "native colour", 0.17),
    ("inverse/chris_PD.nii.gz", "native", 0.25),
    ("inverse/MR2_UNCR.dcm", "native", 0.25),
    ("inverse/MR_Gd.nii.gz", "102 crop", 0.25),
    ("inverse/RG3_UNCR.dcm", "768 crop", 0.6),
    ("inverse/Iguana.nii.gz", "80", 1),
    ("inverse/stent.npz", "96 crop", 0.3),
    ("inverse/CT_AVM.nii.gz", "64 crop", 0.5),
    ("inverse/mcmaster_1.tif", "native colour", 1),
    ("inverse/kodim03.png", "native colour", 0.4),
    ("images/0010x4.png", "native colour noisy", 0.4),
    ("images/0029x4.png", "256 crop colour", 1),
    ("camera/d800_iso6400_1_real.png", "native colour", 0.2),
    ("inverse/sub-rat2_sample-data5_SEM.png", "native", 0.5),
    ("inverse/set12_09.png", "native", 1),
    ("skimage/hubble_deep_field.jpg", "768 crop colour", 0.2),
    ("skimage/brick.png", "native noisy", 0.3),
    ("skimage/logo.png", "native colour", 0.4),
    ("skimage/cell.png", "512 crop", 0.3),
    ("skimage/text.png", "160 crop noisy", 0.3),
    ("inverse/t2s_uncropped.nii.gz", "native", 0.3),
    ("inverse/rommel.jpg", "1536 crop", 0.25),
    ("inverse/CT_Philips.nii.gz", "160 crop", 0.2),
    ("inverse/OST_009.png", "native colour", 1),
    ("inverse/Synthesized_FLASH25_Sagittal_1043.tiff", "native", 0.4),
    ("inverse/CT_Abdo.nii.gz", "128 crop", 0.3),
    ("inverse/CT_pitch.nii.gz", "native", 0.3),
    ("inverse/fernando_t2.nii.gz", "native", 0.3),
    ("awkward/exif_rotated.jpg", "592 colour crop", 0.25),
    ("skimage/retina.jpg", "1024 crop colour", 0.3),
    ("images/0063x4.png", "native colour", 1),
    ("skimage/astronaut.png", "256", 1),
    ("skimage/gravel.png", "native noisy", 0.5),
    ("inverse/sub-unf01_T2star.nii.gz", "native", 1),
]
FFN_TEST = [
    ("inverse/kodim19.png", "native colour", 0.5),
    ("inverse/wikkie.png", "native colour", 0.25),
    ("inverse/tiger.png", "native colour", 0.7),
    ("skimage/motorcycle_left.png", "native colour", 0.3),
    ("inverse/chris_MRA.nii.gz", "104 crop", 0.2),
    ("skimage/grass.png", "native", 0.6),
    ("skimage/ihc.png", "native colour noisy", 0.25),
    ("skimage/coins.png", "native", 1),
]
#: The standard deviation of added noise, as a fraction of the signal's range.
NOISE = 0.03


def locate_source(name: str, data_directory: Path) -> Path | str:
    """Return the path of a source, or its name if it is a built-in signal."""
    if name.startswith("skimage/"):
        return Path(skimage.data_dir) / Path(name).name
    return data_directory / name if "/" in name else name


def load_variant(source: Path | str, options: list[str], rng: np.random.Generator) -> np.ndarray:
    """Load `source`, and apply the options of one of its variants."""
    if str(source).endswith(".mat"):
        return np.abs(np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(loadmat(source)["data"]))))
    length = int(options[0]) if options[0].isdigit() else None
    values = load_signal(
        source, None if "crop" in options else length, "colour" not in options
    ).values
    if length and "crop" in options:
        values = values[
            tuple(slice((n - length) // 2, (n + length) // 2) for n in values.shape[:-1])
        ]
    if "line" in options:
        rows = values[:: len(values) // 10].copy()
        rows[::2] = rows[::2, ::-1]
        values = rows.reshape(-1, 1)
    if "noisy" in options:
        values = values + NOISE * np.ptp(values) * rng.standard_normal(values.shape)
    return values[..., :3] if "colour" in options else values[..., 0]


def write_signals(
    sources: dict[str, list[str]], data_directory: Path, output_directory: Path
) -> None:
    """Write every variant of `sources` into a subdirectory for its source."""
    rng = np.random.default_rng(0)
    for name, variants in sources.items():
        source = locate_source(name, data_directory)
        directory = output_directory / Path(name).name.partition(".")[0]
        directory.mkdir(parents=True, exist_ok=True)
        for options in map(str.split, variants):
            values, path = load_variant(source, options, rng), directory / "_".join(options)
            if "colour" in options:
                Image.fromarray((255 * values.clip(0, 1)).round().astype(np.uint8)).save(
                    f"{path}.png"
                )
            else:
                np.save(path, values.astype(np.float32))


if __name__ == "__main__":
    data_directory, output_directory = map(Path, sys.argv[1:])
    write_signals(CALIBRATION, data_directory, output_directory / "calibration")
    write_signals(TEST, data_directory, output_directory / "test")
