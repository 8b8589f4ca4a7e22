"""The metrics that compare an error map with the true error."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from fieldbound.evaluation.maps import compute_edge_map, compute_rank_correlations


def test_rank_correlation_matches_scipy():
    first, second = np.random.default_rng(0).integers(5, size=(2, 200))
    correlation = compute_rank_correlations({"map": first + second}, second)["map"]
    assert correlation == pytest.approx(spearmanr(first + second, second).statistic)


def test_edge_map_does_not_mix_views_or_channels():
    views = np.zeros((2, 16, 16, 2), np.float32)
    views[0, :, 8:, 0] = 1
    edges = compute_edge_map(views, first_axis=1)
    assert edges[0, 0, :, 0].argmax() in (7, 8)
    assert not edges[1].any() and not edges[..., 1].any()
