"""The built-in families by name. Their modules, and torch, are imported on first use."""

import pkgutil
from typing import TYPE_CHECKING, NamedTuple

from fieldbound.errors import InputError

if TYPE_CHECKING:
    from fieldbound.models.base import ModelFamily


class _Entry(NamedTuple):
    title: str
    import_path: str


FAMILIES = {
    "grid": _Entry("Grid", "fieldbound.models.grid.family:Grid"),
    "gaplanes": _Entry("GA-Planes", "fieldbound.models.gaplanes.family:GAPlanes"),
    "ngp": _Entry("Instant-NGP", "fieldbound.models.ngp.family:NGP"),
    "ffn": _Entry("FFN", "fieldbound.models.ffn.family:FFN"),
    "siren": _Entry("SIREN", "fieldbound.models.mlp.family:Siren"),
    "wire": _Entry("WIRE", "fieldbound.models.mlp.family:Wire"),
    "splats": _Entry("Gaussian splats", "fieldbound.models.splats.family:Splats"),
}


def get_family_type(name: str) -> type["ModelFamily"]:
    """Return the class of a built-in family."""
    if name not in FAMILIES:
        raise InputError(
            f"unknown arch {name!r}; choose from {', '.join(FAMILIES)}, or pass a class"
        )
    return pkgutil.resolve_name(FAMILIES[name].import_path)


def get_family_title(name: str) -> str:
    """Return a family's display name. A user's family is shown by its `name`."""
    return FAMILIES[name].title if name in FAMILIES else name
