"""PSNR's peak, and independence of a signal's units and offset."""

import numpy as np
import pytest
from PIL import Image

import fieldbound
from fieldbound.data.load import load_signal

pytestmark = pytest.mark.usefixtures("skip_figures")

LEVELS = np.round(load_signal("picture", 32).values[..., 0] * 255).astype(np.int64)


def search_size(data, **options):
    return fieldbound.train(data, "grid", target_psnr=30, progress=False, **options)


@pytest.mark.parametrize(
    "data",
    [
        (LEVELS * 16).astype(np.uint16),
        LEVELS * 1e-9,
        LEVELS - 100.0,
        LEVELS / 10 + 273.15,
        LEVELS * 1e-4 + 1e6,
        LEVELS + 2**60,
        -LEVELS - 10**12,
    ],
)
def test_selected_size_is_independent_of_units_and_offset(data):
    expected = search_size(LEVELS / 255).summary["choice"]
    assert expected["size"] > 16
    assert search_size(data).summary["choice"] == expected


def test_large_offset_survives_in_errors_predictions_and_models():
    data = 1e6 + LEVELS * 1e-4
    study, reference = (fieldbound.train(a, "grid", size=[12, 20]) for a in (data, data - 1e6))
    rung, prediction = study.rung(size=12), study.array("prediction", size=12)
    assert rung["actual"] == pytest.approx(reference.rung(size=12)["actual"], rel=1e-4)
    assert np.linalg.norm(prediction - data) == pytest.approx(rung["actual"], rel=1e-4)
    decoded = fieldbound.decode(study.path / rung["model"])
    np.testing.assert_allclose(decoded, prediction, rtol=0, atol=1e-7)
    arrays = [prediction, study.array("prediction", size=20)]
    compared = fieldbound.compare(arrays, [144, 400], truth=data)
    assert compared.rungs[0]["actual"] == pytest.approx(rung["actual"], rel=1e-4)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ((LEVELS // 2).astype(np.uint8), np.ptp(LEVELS // 2)),
        ((LEVELS > 100).astype(np.uint8), 1),
        (np.array([[0.25, np.nan], [0.5, 0.75]]), 0.5),
        (np.array([3 + 4j, 3, 3 + 1j]), 4),
        (np.full((4, 4), -7.0), 7),
    ],
)
def test_default_peak(data, expected):
    assert load_signal(data, remove_offset=True).peak == pytest.approx(expected)


@pytest.mark.parametrize(("peak", "expected"), [(None, 1), (0.5, 0.5), (2, 2), (127.5, 0.5)])
def test_peak_of_image_file_accepts_either_unit(run_command, capsys, peak, expected):
    Image.fromarray((LEVELS // 2).astype(np.uint8)).save("image.png")
    summary = run_command(
        "train", "data=image.png", "arch=grid", "size=8,16", f"peak={peak or 'null'}"
    )
    assert summary["peak"] == expected
    assert f"a peak of {expected:g} (" in capsys.readouterr().out


def test_values_that_underflow_float32_are_rejected():
    with pytest.raises(fieldbound.InputError, match="float32 cannot resolve"):
        load_signal(LEVELS * 1e-60)
