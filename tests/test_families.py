"""The built-in families' parameter counts, sizes and seeds."""

import pytest
import torch

from fieldbound.data.signal import Domain
from fieldbound.models.base import make_grid_coordinates
from fieldbound.models.ffn.family import FFN
from fieldbound.models.gaplanes.family import GAPlanes
from fieldbound.models.grid.family import Grid
from fieldbound.models.mlp.family import Siren, Wire
from fieldbound.models.ngp.family import NGP

FAMILIES = [Grid, lambda domain: Grid(domain, "linear"), FFN, NGP, GAPlanes, Siren, Wire]
DOMAINS = [Domain((37,), 2), Domain((12, 21)), Domain((16, 10), 3), Domain((6, 9, 8), 2)]
IMAGE, VOLUME = Domain((128, 128)), Domain((64, 64, 64))


@pytest.mark.parametrize("family_factory", FAMILIES)
@pytest.mark.parametrize("domain", DOMAINS)
def test_parameter_count_matches_model_and_render_matches_forward(family_factory, domain):
    family = family_factory(domain)
    for size in (1, 4, 7):
        field = family.build_seeded_field(size, seed=0)
        assert family.count_parameters(size) == sum(p.numel() for p in field.parameters())
        at_points = field(make_grid_coordinates(domain.shape, torch.device("cpu")))
        torch.testing.assert_close(at_points, field.render().flatten(0, -2), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "size", "count"),
    [
        (Grid(IMAGE), 56, 3136),
        (GAPlanes(IMAGE), 13, 3347),
        (NGP(IMAGE), 9, 5377),
        (FFN(IMAGE), 13, 6683),
        (Grid(VOLUME), 38, 54872),
        (GAPlanes(VOLUME), 4, 49946),
        (NGP(VOLUME), 13, 57985),
        (FFN(VOLUME), 17, 51715),
    ],
)
def test_parameter_counts_match_paper_baselines(family, size, count):
    assert family.count_parameters(size) == count
    assert family.find_size_for_ratio(count / family.domain.sample_count) == size


def test_levels_and_frequencies_scale_with_the_signal():
    large = Domain((512, 256))
    assert NGP(IMAGE).build_hash_grid(9).levels.resolutions.tolist() == [16, 32, 64, 128, 256]
    assert NGP(large).build_hash_grid(9).levels.resolutions[-1] == 1024
    assert FFN(IMAGE).frequencies.std(1).tolist() == pytest.approx([20, 20], rel=0.1)
    lowest, *_, highest = FFN(large).frequencies.chunk(8, dim=1)
    # From the lattice's lowest frequencies to a sigma of 80 along the longer axis.
    assert lowest.abs().max() < 10
    assert highest.std(1).tolist() == pytest.approx([64, 32], rel=0.2)


def test_ngp_sizes_above_exact_size_normalize_to_it():
    family = NGP(IMAGE)
    assert family.normalize_size(20) == family.normalize_size(17) == family.exact_size == 16


@pytest.mark.parametrize("family_factory", FAMILIES)
def test_seed_determines_initial_values(family_factory):
    family = family_factory(DOMAINS[1])
    first_output, repeated_output, other_seed_output = (
        family.build_seeded_field(4, seed).render() for seed in (0, 0, 1)
    )
    assert torch.equal(first_output, repeated_output)
    assert not torch.equal(first_output, other_seed_output)
