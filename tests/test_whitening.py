"""The whitening of a target's channels."""

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import fieldbound
from fieldbound.data.signal import Domain
from fieldbound.models.ffn.family import FFN
from fieldbound.models.ngp.family import NGP
from fieldbound.models.whitening import compute_whitening_matrices

pytestmark = pytest.mark.usefixtures("skip_figures")

MIXING = np.array([[1, 1, 1], [0.1, 0, -0.1], [0.03, -0.06, 0.03]])


def test_full_whitening_equalizes_the_components_and_keeps_the_norm():
    target = torch.from_numpy(np.random.default_rng(0).normal(size=(30, 30, 3)) @ MIXING)
    whitened = (target @ compute_whitening_matrices(target, [0, 1])[1]).flatten(0, 1)
    expected = np.eye(3) * target.norm().item() ** 2 / 3
    np.testing.assert_allclose(whitened.T @ whitened, expected, atol=1e-6)


@pytest.mark.parametrize("scale", [0, 1])
def test_degenerate_channels_give_an_invertible_matrix(scale):
    target = scale * torch.linspace(-1, 1, 12)[:, None].repeat(1, 3)
    assert torch.linalg.cond(compute_whitening_matrices(target, [0.5])[0]) < 10.01


def test_whitening_fits_chroma_that_is_otherwise_missed(monkeypatch):
    components = gaussian_filter(np.random.default_rng(0).normal(size=(24, 24, 3)), (1, 1, 0))

    def compute_chroma_error(out):
        keys = {"ratio": 0.8, "restarts": 1, "recipe": fieldbound.Recipe(steps=800), "out": out}
        study = fieldbound.train(components @ MIXING, "ffn", axes="yxc", **keys)
        prediction = study.array("prediction", "ffn", study.rungs[0]["size"])
        return np.linalg.norm((prediction @ np.linalg.inv(MIXING) - components)[..., 1])

    whitened_error = compute_chroma_error("whitened")
    monkeypatch.setattr(FFN, "whitening_exponent", 0)
    assert whitened_error < 0.7 * compute_chroma_error("plain")


@torch.no_grad()
def test_ngp_whitens_only_large_models_and_fits_the_original_target():
    components = gaussian_filter(np.random.default_rng(0).normal(size=(48, 48, 3)), (3, 3, 0))
    target, family = torch.from_numpy(components @ MIXING).float(), NGP(Domain((48, 48), 3))
    fields = [family.build_seeded_field(size, seed=0) for size in (5, 11)]
    solver = family.create_solver(fields, target, family.get_fast_schedule())
    np.testing.assert_allclose(solver.matrices[0], np.eye(3), atol=1e-12)
    assert torch.linalg.cond(solver.matrices[1]) > 2
    for group_index in range(solver.step_group_count):
        solver.run_steps(group_index)
    assert (fields[1].render() - target).norm() < 0.02 * target.norm()
