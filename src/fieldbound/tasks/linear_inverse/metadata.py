"""What a study records of an inverse problem."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class MethodDifference(BaseModel):
    """The estimated ratio of two methods' l2 errors, before calibration."""

    model_config = ConfigDict(defer_build=True)

    #: Indices into `InverseMetadata.methods`.
    first: int
    second: int
    #: 20 log10 of the first's error over the second's, and its standard error.
    ratio_db: float
    spread_db: float


class InverseMetadata(BaseModel):
    """The task's object in `summary.json`. The field names are its keys."""

    model_config = ConfigDict(defer_build=True)

    #: The standard deviation of one measurement's noise, and whether the user or the file gave it.
    noise: float = 0.0
    noise_is_known: bool = True
    #: Those of "correlated", "intensity_dependent" and "rician" that the noise was found to be.
    noise_properties: list[str] = []
    #: The built-in method's regularization weight. None if the measurements need no solver.
    weight: float | None = None
    #: The estimated l2 error of the built-in method's image.
    reconstruction_error: float | None = None
    #: The fraction of that error's square that lies in the operator's null space.
    unmeasured_fraction: float | None = None
    #: Whether part of the image has no measurement nearby, such as a hole.
    extrapolates: bool = False
    #: For each axis, the start and stop of the output within the operator's image.
    crop: list[tuple[int, int]] | None = None
    #: Whether `actual` compares magnitudes, because the truth's phase is unknown.
    magnitudes_only: bool = False
    #: Why the forward model does not explain the measurements, if the check found a cause.
    model_fault: str | None = None
    #: In a study of `fieldbound estimate`: the amplitude of the features of `contrast_recovery`.
    feature_amplitude: float | None = None
    #: In a study of `fieldbound estimate`: the methods' names. Method i is the rung of size i + 1.
    methods: list[str] = []
    differences: list[MethodDifference] = []
    #: Only in a study of release 0.1: the error of its reconstruction.
    error: dict[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, without absent values."""
        values = self.model_dump(mode="json", exclude_none=True)
        return {key: value for key, value in values.items() if value != []}
