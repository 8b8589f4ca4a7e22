"""Estimate the errors of your own reconstruction methods, and tune a weight without ground truth.

python examples/own_method.py
"""

import shlex
import sys
from functools import partial
from pathlib import Path

import fieldbound


def reconstruct_smooth(measurements, operator, weight):
    """Minimize |A x - y|^2 + weight * |grad x|^2 by gradient descent."""
    image = operator.adjoint(measurements)
    for _ in range(40):
        neighbors = sum(image.roll(step, axis) for step in (1, -1) for axis in (0, 1))
        gradient = operator.adjoint(operator(image) - measurements) + weight * (
            4 * image - neighbors
        )
        image = image - gradient / (1 + 8 * weight)
    return image


if __name__ == "__main__":
    program = shlex.join([sys.executable, str(Path(__file__).with_name("zero_fill.py"))])
    # With your own scan, pass its path or its array as `data`, and omit the simulation's keys.
    study = fieldbound.estimate_error(
        data="picture",
        simulate="variable_density",
        resolution=64,
        method=[partial(reconstruct_smooth, weight=weight) for weight in (0.03, 1.0)],
        method_command={"zero_fill": program + " {measurements} {output}"},
    )
    for pair in study.summary["ranking"]:
        print("{better} is an estimated {gain_db:.1f} dB better than {worse}".format(**pair))
