"""`fieldbound estimate` and `estimate_error`, with a user's methods and programs."""

import csv
import shlex
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

import fieldbound
from fieldbound.data.formats.array import write_cfl_array
from fieldbound.data.load import load_signal
from fieldbound.tasks.mri.fourier import transform_to_kspace
from fieldbound.tasks.mri.simulation import simulate_scan

pytestmark = pytest.mark.usefixtures("skip_figures")

IMAGE = load_signal("picture", 48).values[..., 0]
SCAN = simulate_scan("scan", IMAGE, "variable_density", 3, noise=0.01)
KSPACE = SCAN.kspace[0]


def fill_zeros(measurements, operator):
    return operator.adjoint(measurements)


def assert_interval_contains_true_error(rung):
    assert rung["estimate"]["low"] < rung["actual"] < rung["estimate"]["high"]


def format_python_command(source):
    return f"{shlex.join([sys.executable, '-c', source])} {{measurements}} {{output}}"


def test_example_ranks_functions_and_a_program(run_example):
    study = run_example("own_method", "__main__")["study"]
    errors = {rung["method"]: rung["actual"] for rung in study.rungs}
    assert len(errors) == len(study.summary["ranking"]) == 3
    for rung in study.rungs:
        assert rung["arch"] == "external"
        assert_interval_contains_true_error(rung)
    for pair in study.summary["ranking"]:
        gain_db = 20 * np.log10(errors[pair["worse"]] / errors[pair["better"]])
        assert pair["gain_db"] == pytest.approx(gain_db, abs=1)
        assert pair["low"] < pair["gain_db"] < pair["high"]


def test_truth_changes_no_estimate_and_the_method_is_called_at_most_30_times():
    calls = []

    def count_calls(measurements, operator):
        calls.append(measurements.shape)
        return fill_zeros(measurements, operator)

    (without_truth,) = fieldbound.estimate_error(KSPACE, count_calls).rungs
    assert 0 < len(calls) <= 30
    assert set(calls) == {KSPACE.shape}
    (rung,) = fieldbound.estimate_error(KSPACE, fill_zeros, truth=IMAGE, out="study").rungs
    assert without_truth["actual"] is None
    assert without_truth["estimate"] == rung["estimate"]
    assert_interval_contains_true_error(rung)
    np.testing.assert_allclose(np.load(f"study/{rung['prediction']}"), SCAN.zero_filled, atol=1e-5)
    assert np.load(f"study/{rung['error_map']}").shape == IMAGE.shape


def test_method_receives_the_users_convention_and_scale():
    kspace = 1e4 * SCAN.mask * np.fft.fftshift(np.fft.fft2(IMAGE, norm="ortho"))
    arguments = []

    def invert_fft(measurements, operator):
        arguments.append(measurements.numpy())
        return np.fft.ifft2(np.fft.ifftshift(arguments[-1]), norm="ortho")

    study = fieldbound.estimate_error(kspace, invert_fft, truth=1e4 * IMAGE, image_origin="corner")
    np.testing.assert_allclose(arguments[0], kspace, atol=1e-5 * np.abs(kspace).max())
    expected = np.linalg.norm(invert_fft(torch.from_numpy(kspace), None) - 1e4 * IMAGE)
    assert study.rungs[0]["actual"] == pytest.approx(expected, rel=1e-3)


def test_program_receives_bart_files_for_bart_data(run_invalid_command):
    write_cfl_array(Path("scan"), transform_to_kspace(IMAGE, 2) * SCAN.mask)
    source = "import sys; sys.exit(open(sys.argv[1] + '.hdr').read())"
    message = run_invalid_command(
        "estimate", "data=scan.cfl", f"method_command={format_python_command(source)}"
    )
    assert "exited with status 1" in message
    assert "48 48" in message


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda y, operator: 1 / 0, "raised ZeroDivisionError"),
        (lambda y, operator: sys.exit(3), "SystemExit"),
        (lambda y, operator: operator.adjoint(y) * np.nan, "must be finite"),
        (lambda y, operator: operator.adjoint(y)[1:], r"must have shape \(48, 48\)"),
        (lambda y, operator: 10 * operator.adjoint(y), "rescales its output"),
        (lambda y, operator: SCAN.zero_filled, "ignores its arguments"),
        (SCAN.zero_filled, "finished image can't be scored"),
        ("image.npy", "finished image can't be scored"),
        ("no_such_module.function", "ModuleNotFoundError"),
    ],
)
def test_faulty_method_is_rejected_and_writes_nothing(method, message):
    with pytest.raises(fieldbound.InputError, match=message):
        fieldbound.estimate_error(KSPACE, method, out="study")
    assert not Path("study/summary.json").exists()


def test_hanging_function_times_out():
    release = threading.Event()
    with pytest.raises(fieldbound.InputError, match=r"method_timeout=0\.1"):
        fieldbound.estimate_error(KSPACE, lambda *_: release.wait(), method_timeout=0.1)
    release.set()


def test_hanging_program_is_killed():
    command = format_python_command("import time; time.sleep(600)")
    with pytest.raises(fieldbound.InputError, match=r"method_timeout=0\.3"):
        fieldbound.estimate_error(KSPACE, method_command=command, method_timeout=0.3)
    children = psutil.Process().children()
    assert not any("time.sleep(600)" in " ".join(child.cmdline()) for child in children)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cp {measurements}", "must contain"),
        ("cp {measurements} {angles} {output}", "has the placeholders"),
        ("no-such-program {measurements} {output}", "no executable"),
        ("echo {measurements} {output} ; touch injected", "wrote no NPY array"),
    ],
)
def test_invalid_command_is_rejected(command, message):
    with pytest.raises(fieldbound.InputError, match=message):
        fieldbound.estimate_error(KSPACE, method_command=command)
    assert not Path("injected").exists()


def test_method_name_stays_text():
    name = "=1+1</script><b>"
    fieldbound.estimate_error(KSPACE, {name: fill_zeros}, out="study")
    (row,) = csv.DictReader(Path("study/curves.csv").read_text().splitlines())
    assert row["method"] == f"'{name}"
    assert "</script><b>" not in Path("study/report.html").read_text()


def test_deepinv_reconstructor_receives_real_batches(monkeypatch):
    class Reconstructor(torch.nn.Module):
        def forward(self, y, physics):
            assert (y.shape, y.dtype) == ((1, 2, 48, 48), torch.float32)
            torch.testing.assert_close(physics.A(physics.A_adjoint(y)), y, atol=1e-4, rtol=0)
            return physics.A_adjoint(y)

    class LinearPhysics(SimpleNamespace):
        def to(self, device):
            return self

    deepinv = SimpleNamespace(
        models=SimpleNamespace(Reconstructor=Reconstructor),
        physics=SimpleNamespace(LinearPhysics=LinearPhysics),
    )
    monkeypatch.setitem(sys.modules, "deepinv", deepinv)
    first, second = fieldbound.estimate_error(KSPACE, [Reconstructor(), fill_zeros]).rungs
    assert first["estimate"]["l2"] == pytest.approx(second["estimate"]["l2"], rel=1e-4)


def test_task_without_an_operator_is_rejected(run_invalid_command):
    assert "needs measurements" in run_invalid_command("estimate", "task=fit")
