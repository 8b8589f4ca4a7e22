"""Time each command and its Python function, each in a new process.

    python benchmarks/timings.py DATA OUT [GROUP ...]

OUT must not hold an earlier run of a group, because that would be resumed. `Start` lasts until the
study has its inputs: it includes a scan's regularized image and a scene's coarse grid.
Lightning is imported after that.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

FAMILIES = ("grid", "gaplanes", "ngp", "ffn")
ALL_ARCHS = "arch=" + ",".join(FAMILIES)
SMALL_IMAGE = "data={data}/images/0063x4.png resolution=128 grey=true"
MEDIUM_IMAGE = "data={data}/images/0063x4.png resolution=256 grey=true arch=ngp,gaplanes,ffn"
SWEEP = f"train {SMALL_IMAGE} arch=ngp 'size=range(4,12)' 'seed=range(16)' logger=none"
PREDICTIONS = [f"{{out}}/picture/ngp/{size}/prediction.npy" for size in (6, 8, 9)]
MODEL = "{out}/picture/ngp/9/model.safetensors"

#: Each case is a command, or else Python. `{run}` is a directory named after the case.
GROUPS = {
    "small": {
        "help": "--help",
        "picture": f"train {SMALL_IMAGE} {ALL_ARCHS} out={{run}}",
        "picture, again": f"train {SMALL_IMAGE} {ALL_ARCHS} out={{out}}/picture",
        "picture, Python": f"fieldbound.train('{{data}}/images/0063x4.png', {FAMILIES}, "
        "resolution=128, grey=True, out={run})",
        "report": "report study={out}/picture",
        "compare": f"compare files=[{','.join(PREDICTIONS)}] params=[1409,3329,5377] out={{run}}",
        "compare, Python": f"fieldbound.compare({PREDICTIONS}, [1409, 3329, 5377], out={{run}})",
        "decode": f"decode model={MODEL} resolution=1024 out={{out}}/decoded.png",
        "decode, Python": f"fieldbound.decode('{MODEL}', 1024)",
        "expressivity": f"expressivity model={MODEL}",
        "phantom": f"train task=mri {ALL_ARCHS} out={{run}}",
        "8 coils": "train task=mri data={data}/mri/brain_8coil_poisson_kspace.npy out={run}",
    },
    "target": {
        "whole ladders": f"train {MEDIUM_IMAGE} out={{run}}",
        **{f"{db} dB": f"train {MEDIUM_IMAGE} target_psnr={db} out={{run}}" for db in (22, 26, 30)},
    },
    "workers": {
        "one core": f"{SWEEP} out={{run}}",
        "two workers": f"{SWEEP} hydra/launcher=local workers=2 out={{run}}",
        "1,000 fits": f"train {SMALL_IMAGE} arch=ngp 'size=range(2,12)' restarts=100 "
        "recipe.steps=1 out={run}",
        "1,000 fits, report": "report 'study={out}/1,000 fits'",
    },
    **{
        name: {
            f"{name}, {arch}": f"train data={{data}}/{file} arch={arch} out={{run}}"
            for arch in FAMILIES
        }
        for name, file in {
            "0131x4": "images/0131x4.png",
            "0131": "images/0131.png",
            "T1": "mri/subject_t1.nii.gz",
        }.items()
    },
    "scaling": {
        f"{arch} at {side}": f"train data={{data}}/images/0131.png resolution={side} arch={arch} "
        "ratio=0.2 restarts=1 out={run}"
        for arch in FAMILIES[:3]
        for side in (400, 1265)
    },
    "scenes": {
        "balls": "train task=nerf arch=grid out={run}",
        "fox": "train task=nerf data={data}/scenes/fox out={run}",
    },
    "800": {
        "Lego at 800": "train task=nerf data={data}/scenes/lego resolution=800 arch=grid "
        "size=80,128 out={run}",
    },
}


def time_case(name: str, case: str, data_directory: Path, output_directory: Path) -> str:
    """Run one case in a subprocess, and return its Markdown table row."""
    run_directory, is_python = output_directory / name, case.startswith("fieldbound.")
    quote = repr if is_python else shlex.quote
    text = case.format(data=data_directory, out=output_directory, run=quote(str(run_directory)))
    if is_python:
        command = [sys.executable, "-c", f"import fieldbound; {text}"]
    else:
        command = [str(Path(sys.executable).with_name("fieldbound")), *shlex.split(text)]
    if name == "one core":
        command = ["taskset", "--cpu-list", "0", *command]
    with (output_directory / f"{name}.log").open("w") as log:
        start, process = time.time(), subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    total_seconds, phases = time.time() - start, ["", "", ""]
    if status:
        return f"| {name} | failed: see its log |"
    summary_path = run_directory / "summary.json"
    # Workers fit concurrently, so the sum of their times exceeds the wall time.
    if "train" in case and "workers=" not in case and summary_path.is_file():
        rungs = json.loads(summary_path.read_bytes())["rungs"]
        fit_seconds = sum(rung["fit_seconds"] for rung in rungs)
        input_paths = (run_directory / "inputs").iterdir()
        startup_seconds = max(path.stat().st_mtime for path in input_paths) - start
        remaining_seconds = total_seconds - startup_seconds - fit_seconds
        phases = [f"{seconds:.1f}" for seconds in (startup_seconds, fit_seconds, remaining_seconds)]
    peak_gibibytes = usage.ru_maxrss / 2**20
    return f"| {name} | {total_seconds:.2f} | {' | '.join(phases)} | {peak_gibibytes:.2f} |"


if __name__ == "__main__":
    data_directory, output_directory = (Path(path).resolve() for path in sys.argv[1:3])
    output_directory.mkdir(parents=True, exist_ok=True)
    print("| case | seconds | start | fitting | the rest | GiB |\n" + "|---" * 6 + "|")
    for group in sys.argv[3:] or GROUPS:
        for name, case in GROUPS[group].items():
            print(time_case(name, case, data_directory, output_directory), flush=True)
