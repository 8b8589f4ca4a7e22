"""The results of a study. The field names are the keys of `summary.json`."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, field_serializer

from fieldbound.estimation.bound import Bound
from fieldbound.estimation.estimate import Estimate
from fieldbound.estimation.ladder import Unavailable
from fieldbound.estimation.psnr import compute_psnr

#: The fields of a rung that hold a number, or else None with a reason.
NUMBER_FIELDS = ("bound", "paper_estimate", "estimate", "actual")
#: The columns of `curves.csv` that are logged against d/n.
CURVE_FIELDS = ("actual", "estimate", "estimate_low", "estimate_high", "paper_estimate", "bound")
#: The estimated and the true PSNR, in dB.
PSNR_FIELDS = ("estimate_psnr", "estimate_psnr_low", "estimate_psnr_high", "actual_psnr")
#: The fields that restate the l2 norms of a rung or a region.
ERROR_METRIC_FIELDS = (*PSNR_FIELDS, "estimate_rmse", "actual_rmse")
#: The fields of a rung that papers quote.
METRIC_FIELDS = (*ERROR_METRIC_FIELDS, "ssim", "max_error", "model_bytes", "bits_per_sample")
#: The fields of a rung that hold a path.
FILE_FIELDS = (
    *("model", "prediction", "heatmap", "error_map", "error_band"),
    *("prediction_nifti", "magnitude_nifti", "error_map_nifti", "error_band_nifti"),
    *("contrast_recovery", "contrast_recovery_nifti"),
)


@dataclass(frozen=True)
class Interval:
    """An estimated l2 norm with the limits of its interval."""

    l2: float
    low: float
    high: float


class ErrorResult(BaseModel):
    """The estimated and the true error over some samples. Only assigned fields are written."""

    model_config = ConfigDict(defer_build=True)

    estimate: Estimate | None
    estimate_reason: str | None = None
    actual: float | None
    actual_reason: str | None = None
    #: For reconstructions made elsewhere: the error that larger models would remove.
    ladder_error: Interval | None = None

    # A PSNR is also None where it is infinite, which JSON cannot hold. The RMSE is then 0.
    estimate_psnr: float | None = None
    estimate_psnr_low: float | None = None
    estimate_psnr_high: float | None = None
    actual_psnr: float | None = None
    estimate_rmse: float | None = None
    actual_rmse: float | None = None

    @field_serializer("estimate")
    def _serialize_estimate(self, estimate: Estimate | None) -> dict[str, Any] | None:
        """Keep the fields that a task's subclass of `Estimate` adds."""
        return None if estimate is None else asdict(estimate)

    def set_number(self, name: str, value: float | Estimate | Bound | Unavailable) -> None:
        """Assign the field `name`, or set it to None and assign its reason."""
        if isinstance(value, Unavailable):
            setattr(self, name, None)
            setattr(self, f"{name}_reason", value.reason)
        else:
            setattr(self, name, value)

    def set_error_metrics(self, sample_count: int, peak: float) -> None:
        """Assign `ERROR_METRIC_FIELDS` from the l2 norms, which sum over `sample_count` samples."""
        estimate = self.estimate
        l2, low, high = (estimate.l2, estimate.low, estimate.high) if estimate else (None,) * 3
        for name, norm in zip(PSNR_FIELDS, (l2, high, low, self.actual), strict=True):
            setattr(self, name, compute_psnr(norm, sample_count, peak) if norm else None)
        self.estimate_rmse, self.actual_rmse = (
            norm and norm / math.sqrt(sample_count) for norm in (l2, self.actual)
        )


class RegionResult(ErrorResult):
    """The error inside the region of interest."""

    samples: int
    #: The mean of the rung's map `contrast_recovery` in the region.
    contrast_recovery: float | None = None


class RungResult(ErrorResult):
    """Everything that is reported of one size. Errors are l2 norms in the signal's units."""

    arch: str
    size: int
    #: The name of the reconstruction method, in a study of `fieldbound estimate`.
    method: str | None = None
    params: int
    ratio: float
    status: Literal["done", "stopped", "failed", "missing"]
    restarts: int
    restarts_failed: int
    restarts_missing: int
    residual: float | None
    fit_seconds: float

    bound: Bound | None
    bound_reason: str | None = None
    paper_estimate: float | None
    paper_estimate_reason: str | None = None
    #: The distance to the next larger rung's output.
    gap: float | None = None
    optimization_gap: float | None = None
    roi: RegionResult | None = None

    #: The size of the file `model`, and its bits for each sample of the prediction.
    model_bytes: int | None = None
    bits_per_sample: float | None = None

    #: The structural similarity to the truth, and the largest absolute error of any sample.
    ssim: float | None = None
    max_error: float | None = None
    #: The rank correlation of each map with the true error, by the map's name.
    spearman: dict[str, float | None] = {}
    #: The scores of `error_band` against the true error.
    band: dict[str, float | None] = {}
    actual_view_psnr: list[float] | None = None
    #: The true error inside the anatomy, over the norm of the truth there.
    actual_nrmse: float | None = None

    # Paths, relative to the study's directory.
    model: str | None
    prediction: str | None
    heatmap: str | None
    error_map: str | None
    error_band: str | None
    prediction_nifti: str | None = None
    magnitude_nifti: str | None = None
    error_map_nifti: str | None = None
    error_band_nifti: str | None = None
    contrast_recovery: str | None = None
    contrast_recovery_nifti: str | None = None

    @property
    def id(self) -> dict[str, str | int]:
        """The fields that identify the rung within a study."""
        return {"arch": self.arch, "size": self.size}

    @property
    def is_complete(self) -> bool:
        """Whether every requested restart has a prediction."""
        return not (self.restarts_failed or self.restarts_missing)

    @property
    def files(self) -> list[str]:
        """The relative paths of the rung's files."""
        return [path for name in FILE_FIELDS if (path := getattr(self, name))]

    def to_json(self) -> dict[str, Any]:
        """Return the rung as `summary.json` lists it."""
        return self.id | self.model_dump(exclude_unset=True)

    @classmethod
    def from_json(cls, stored: dict[str, Any], estimate_type: type[Estimate]) -> Self:
        """Parse a rung of `summary.json`, whose estimates are of `estimate_type`."""

        def parse_estimate(result: dict[str, Any]) -> dict[str, Any]:
            estimate = result["estimate"]
            return result | {"estimate": None if estimate is None else estimate_type(**estimate)}

        region = {"roi": parse_estimate(stored["roi"])} if "roi" in stored else {}
        return cls.model_validate(parse_estimate(stored) | region)

    def to_curve_point(self) -> dict[str, float]:
        """Return the rung's d/n, and those of `CURVE_FIELDS` and `METRIC_FIELDS` that it has."""
        row, names = self.to_table_row(), ("ratio", *CURVE_FIELDS, *METRIC_FIELDS)
        return {name: row[name] for name in names if row[name] is not None}

    def to_table_row(self) -> dict[str, Any]:
        """Return the rung as one row of `curves.csv`."""
        names = ("arch", "size", "params", "ratio", "status", "restarts", "fit_seconds", "actual")
        row = {name: getattr(self, name) for name in names}
        if self.method is not None:
            row["method"] = self.method
        row |= _flatten_interval(self.estimate, "estimate", "estimate")
        if "ladder_error" in self.model_fields_set:
            row |= _flatten_interval(self.ladder_error, "ladder_error", "ladder_error")
        row["paper_estimate"] = self.paper_estimate
        row["bound"] = self.bound.l2 if self.bound else None
        row["bound_theorem"] = self.bound.theorem if self.bound else None
        row["bound_contradicted"] = "; ".join(self.bound.contradicted) if self.bound else ""
        row |= _flatten_interval(self.roi.estimate if self.roi else None, "roi_estimate", "roi")
        row["roi_actual"] = self.roi.actual if self.roi else None
        row |= {name: getattr(self, name) for name in METRIC_FIELDS}
        if self.roi is not None:
            row |= {f"roi_{name}": getattr(self.roi, name) for name in ERROR_METRIC_FIELDS}
        return row


def _flatten_interval(
    interval: Estimate | Interval | None, name: str, prefix: str
) -> dict[str, float | None]:
    values = (None,) * 3 if interval is None else (interval.l2, interval.low, interval.high)
    return dict(zip((name, f"{prefix}_low", f"{prefix}_high"), values, strict=True))
