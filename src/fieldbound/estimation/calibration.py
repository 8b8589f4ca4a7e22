"""A calibration: each family's regression models, and the record of how they were fitted."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from fieldbound.estimation.regression import CalibrationModel
from fieldbound.estimation.tails import FAMILY_KINDS

FORMAT = 1
#: The family name of the models that were fitted to all families' ladders together.
GENERAL = "general"
DEFAULT_PATH = Path(__file__).with_suffix(".json")


@dataclass(frozen=True)
class FamilyCalibration:
    """One family's regression models and constants."""

    #: Keyed by `get_model_key`.
    models: dict[str, CalibrationModel]
    #: The family's member of `FAMILY_KINDS`.
    tail_name: str | None = None
    #: Table 4's c, and the smallest c with which the paper's predictor dominated every error.
    paper_constant: float | None = None
    dominating_constant: float | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read an entry of `families` in `calibration.json`."""
        return cls(
            {key: CalibrationModel.from_json(model) for key, model in stored["rules"].items()},
            stored.get("tail"),
            stored.get("paper_constant"),
            stored.get("dominating_constant"),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the entry that `from_json` reads."""
        return {
            "rules": {key: model.to_json() for key, model in self.models.items()},
            "tail": self.tail_name,
            "paper_constant": self.paper_constant,
            "dominating_constant": self.dominating_constant,
        }


@dataclass(frozen=True)
class Calibration:
    """The contents of a `calibration.json`."""

    families: dict[str, FamilyCalibration]
    #: The settings and signals of the calibration run.
    metadata: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read the parsed file, or raise ValueError if its format is not `FORMAT`."""
        if stored["format"] != FORMAT:
            raise ValueError(f"it has format {stored['format']}; this fieldbound reads {FORMAT}")
        families = stored["families"].items()
        return cls({name: FamilyCalibration.from_json(f) for name, f in families}, stored["made"])

    def to_json(self) -> dict[str, Any]:
        """Return the contents that `from_json` reads."""
        families = {name: family.to_json() for name, family in self.families.items()}
        return {"format": FORMAT, "families": families, "made": self.metadata}

    def merge_fallback(self, fallback: "Calibration") -> "Calibration":
        """Return this calibration, completed with the families and tails that only `fallback` has.

        A calibration has no model for a Grid basis that too few of its signals selected.
        """
        families = fallback.families | self.families
        for name in self.families.keys() & fallback.families.keys():
            models = fallback.families[name].models.items()
            tail_models = {
                key: model for key, model in models if key.partition(",")[0] in FAMILY_KINDS
            }
            families[name] = replace(families[name], models=tail_models | families[name].models)
        return replace(self, families=families)

    def has_band_models(self, family: str | None) -> bool:
        """Return whether the calibration that applies to `family` has the kind "bands"."""
        entry = self.families.get(family or GENERAL) or self.families.get(GENERAL)
        return entry is not None and {"bands, below", "bands, top"} <= entry.models.keys()

    def get_model(self, family: str | None, key: str) -> CalibrationModel | None:
        """Return the family's model for `key`, or else the general one, or else None."""
        for name in (family, GENERAL):
            if name in self.families and key in self.families[name].models:
                return self.families[name].models[key]
        return None


@cache
def load_default_calibration() -> Calibration:
    """Load the default calibration."""
    return Calibration.from_json(json.loads(DEFAULT_PATH.read_bytes()))
