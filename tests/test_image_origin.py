"""An image origin is inferred only from strong evidence, and the study's notes state it."""

import numpy as np
import pytest

from fieldbound.data.load import load_signal
from fieldbound.tasks.mri.fourier import transform_to_kspace
from fieldbound.tasks.mri.readers.conventions import infer_image_origin
from fieldbound.tasks.mri.task import MRITask

Y, X = np.mgrid[-1:1:64j, -1:1:64j]


@pytest.mark.parametrize("step", [1, 2, 3, 4])
@pytest.mark.parametrize("center", [(0.5, 0.5), (-0.5, 0.1), (0, 0.55), (0.3, -0.3)])
def test_off_center_disc_never_gets_the_wrong_origin(center, step):
    image = 1.0 * (np.hypot(X - center[0], Y - center[1]) < 0.52)
    mask = np.arange(64) % step == 0
    mask[26:38] = True
    for origin, shifted in (("center", image), ("corner", np.fft.fftshift(image))):
        kspace = transform_to_kspace(shifted, 2) * mask[:, None]
        assert infer_image_origin(kspace[None]) in (origin, None)


def test_objects_in_the_corners_are_not_merged():
    image = 1.0 * (np.hypot(np.abs(X) - 0.7, np.abs(Y) - 0.7) < 0.4)
    assert infer_image_origin(transform_to_kspace(image, 2)[None]) is None


@pytest.mark.parametrize("image_origin", [None, "corner"])
def test_notes_state_an_inferred_origin(image_origin):
    kspace = np.fft.fft2(load_signal("phantom", 32).values[..., 0])
    inputs = MRITask.from_config(MRITask.options_type(data=kspace, image_origin=image_origin))
    is_stated = "image_origin=corner was inferred" in " ".join(inputs.manifest.notes)
    assert is_stated == (image_origin is None)
