"""Typed options. Their defaults and validation serve Hydra and the Python interface alike.

A value of None, which is `null` in the YAML files, selects the default.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fieldbound.errors import InputError, reject_unknown_keys
from fieldbound.estimation.calibration import Calibration, load_default_calibration

MAX_RESTARTS = 100


def _convert_numpy(value: Any) -> Any:
    """Return NumPy scalars, arrays, tuples and ranges as built-in numbers and lists."""
    if isinstance(value, list | tuple | range):
        return [_convert_numpy(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def _convert_integer(value: Any) -> Any:
    """Return an integral float as an int, because Hydra's `range` can yield floats."""
    value = _convert_numpy(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


AcceptsNumpy = BeforeValidator(_convert_numpy)
Integer = Annotated[int, BeforeValidator(_convert_integer)]
PositiveInteger = Annotated[Integer, Field(gt=0)]
Index = Annotated[Integer, Field(ge=0)]
Resolution = Annotated[Integer, Field(ge=2)]
Number = Annotated[float, Field(allow_inf_nan=False), AcceptsNumpy]
PositiveNumber = Annotated[Number, Field(gt=0)]
NonNegativeNumber = Annotated[Number, Field(ge=0)]
ConfidenceLevel = Annotated[Number, Field(gt=0, lt=1)]
Flag = Annotated[bool, AcceptsNumpy]
#: Hydra parses a name such as `2024` as a number.
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
#: A path, an array, a tensor or the name of a built-in signal. The reader validates it.
Source = Any


def _describe_validation_error(error: ValidationError, prefix: str) -> InputError:
    details = error.errors()
    first = details[0]
    for detail in details:
        if isinstance(cause := detail.get("ctx", {}).get("error"), InputError):
            return cause
    key = f"{prefix}{first['loc'][0]}"
    if first["type"] == "missing":
        return InputError(f"{key} is required; --help describes it")
    requirements = dict.fromkeys(
        detail["msg"].removeprefix("Input should be ")
        for detail in details
        if detail["loc"][0] == first["loc"][0]
    )
    return InputError(f"{key} must be {' or '.join(requirements)}; got {first['input']!r}")


class Options(BaseModel):
    """Base class of immutable, strictly validated options. An invalid value is an `InputError`."""

    model_config = ConfigDict(
        frozen=True, strict=True, arbitrary_types_allowed=True, defer_build=True
    )

    def __init__(self, /, **values: Any) -> None:
        prefix = self.get_key_prefix()
        reject_unknown_keys(values, type(self).model_fields, prefix)
        for key, value in values.items():
            if isinstance(value, str) and not value.strip():
                raise InputError(f"{prefix}{key} is empty: give it a value, or omit it")
        try:
            super().__init__(**{key: value for key, value in values.items() if value is not None})
        except ValidationError as error:
            raise _describe_validation_error(error, prefix) from None

    @classmethod
    def get_key_prefix(cls) -> str:
        """Return what precedes a key on the command line."""
        return ""

    def reject_keys(self, keys: Iterable[str], reason: str) -> None:
        """Raise `InputError` if one of `keys` is set. `reason` completes "KEY= ..."."""
        for key in keys:
            if getattr(self, key) is not None:
                raise InputError(f"{key}= {reason}")

    @classmethod
    def select_from(cls, values: Mapping[str, Any]) -> Self:
        """Create the options from those of `values` that this class declares."""
        return cls(**{key: value for key, value in values.items() if key in cls.model_fields})


class Recipe(Options):
    """A training preset, and overrides of its separate choices.

    Attributes:
        name: The preset. It fixes the learning-rate schedule and the defaults of the choices.
        steps: The step count of gradient descent. Closed-form solvers have none.
        rate: The peak learning rate.
        objective: What an inverse task minimizes. `image` is the distance to its reconstructed
            image. `two_stage` continues from there on the regularized measurement loss, which
            `steps` and `rate` do not affect. `measurement` is the plain misfit of the
            measurements, from random weights.
        sampler: `sparse` draws minibatches, or in a scene samples only near surfaces. `dense`
            takes every sample in each step, or samples a scene's whole box.
        precision: `mixed` allows bfloat16 where the device computes it faster.
    """

    name: Literal["fast", "paper"] = "fast"
    steps: PositiveInteger | None = None
    rate: PositiveNumber | None = None
    objective: Literal["two_stage", "image", "measurement"] | None = None
    sampler: Literal["sparse", "dense"] | None = None
    precision: Literal["mixed", "float32"] | None = None

    def __init__(
        self,
        name: str | None = None,
        steps: int | None = None,
        rate: float | None = None,
        **choices: Any,
    ) -> None:
        super().__init__(name=name, steps=steps, rate=rate, **choices)

    @classmethod
    def get_key_prefix(cls) -> str:
        """Return what precedes a key on the command line."""
        return "recipe."

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which is part of the store's key."""
        return {"name": self.name, "steps": None, "rate": None} | self.model_dump(exclude_none=True)


def _convert_recipe(value: Any) -> Any:
    if isinstance(value, Mapping):
        return Recipe(**value)
    return Recipe(value) if isinstance(value, str) else value


def read_calibration(source: Any) -> dict[str, Any] | None:
    """Return the contents of a `calibration.json`, or None for the default calibration.

    Args:
        source: The file, its directory, `shipped`, or contents that were already read.
    """
    if isinstance(source, dict):
        return source
    if source == "shipped":
        return None
    path = Path(str(source)).expanduser()
    path = path / "calibration.json" if path.is_dir() else path
    try:
        contents = json.loads(path.read_bytes())
        Calibration.from_json(contents)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"cannot read {path} as a calibration: {error}") from error
    return contents


def load_calibration(contents: dict[str, Any] | None) -> Calibration:
    """Return a user's calibration completed by the default one, or the default for None."""
    default = load_default_calibration()
    return default if contents is None else Calibration.from_json(contents).merge_fallback(default)


RecipeOption = Annotated[Recipe, BeforeValidator(_convert_recipe)]
CalibrationOption = Annotated[dict[str, Any] | None, BeforeValidator(read_calibration)]


class AnalysisOptions(Options):
    """Options that affect the analysis but not the fits. `study.json` stores them by name."""

    #: Theorem 5's b: how many steps of the ladder a bound and the paper's predictor average.
    block: PositiveInteger = 1
    level: ConfidenceLevel = 0.9
    #: The contents of a `calibration.json`, so that a study does not depend on its path.
    calibration: CalibrationOption = None
    #: Whether the paper's predictor takes the calibration's constant instead of Table 4's.
    paper_rule: Flag = False
    target_psnr: Annotated[PositiveNumber, Field(lt=200)] | None = None
    peak: PositiveNumber | None = None
    #: Whether reconstructions made elsewhere are converged direct fits of the signal.
    assume_converged: Flag = False

    def apply_overrides(self, overrides: "AnalysisOptions") -> Self:
        """Return these options with the values that `overrides` sets explicitly."""
        return self.model_copy(update=overrides.model_dump(exclude_unset=True))


class OutputOptions(Options):
    """Where a command writes."""

    out: Name | Path | None = None
    overwrite: Flag = False


class DeviceOptions(Options):
    """Where a command computes."""

    device: Annotated[str, BeforeValidator(str)] = "auto"


class LadderOptions(DeviceOptions):
    """Which models a ladder holds, and how they are trained."""

    size: Annotated[Integer | list[Integer], AcceptsNumpy] | None = None
    ratio: Annotated[PositiveNumber | list[PositiveNumber], AcceptsNumpy] | None = None
    headroom: Flag | None = None
    seed: Annotated[Integer | list[Integer], AcceptsNumpy] = 0
    restarts: Annotated[PositiveInteger, Field(le=MAX_RESTARTS)] | Literal["plateau"] | None = None
    recipe: RecipeOption = Field(default_factory=Recipe)
    backend: Literal["auto", "torch", "tiny-cuda-nn", "nerfacc"] = "auto"
    progress: Flag = True
    #: Arguments of Lightning's Trainer.
    trainer: dict[str, Any] = Field(default_factory=dict)


class ArrayOptions(Options):
    """How an array is read from a file."""

    variable: Name | None = None
    axes: str | None = None
    grey: Flag = False


class SignalOptions(ArrayOptions):
    """The inputs of a task whose output is one array."""

    data: Source = None
    truth: Source = None
    roi: Source = None
    resolution: Resolution | None = None
