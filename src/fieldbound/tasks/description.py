"""What a task tells the report to show. These are plain values; the report draws them."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

#: The limitations of an estimate that reads only a ladder's outputs.
LADDER_LIMITATIONS = (
    "Detail that every model lacks, such as a fine tone, does not show in their differences.",
    "The largest model has no larger one to compare with, so its estimate is the least certain.",
    "The intervals were calibrated on converged fits of images and volumes. Other signals, and "
    "other training, can need their own calibration.",
)


@dataclass(frozen=True)
class InputPanel:
    """A stored input array that is displayed beside the reconstructions."""

    role: str
    title: str
    #: A mask is drawn from 0 to 1 and never downsampled. Any other array is in the signal's units.
    is_mask: bool = False


@dataclass(frozen=True)
class ArrowGroup:
    """Arrows of one color in a `Diagram`."""

    label: str
    #: (count, 4): the x and y of each arrow's tail, and then of its tip.
    coordinates: np.ndarray
    #: Whether arrow i belongs to view i of the prediction.
    follows_views: bool = False
    #: The name of each arrow, or no names.
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Diagram:
    """Arrows around a rectangle, in a unit square whose y axis points down."""

    title: str
    #: Left, top, right and bottom.
    rectangle: list[float]
    groups: list[ArrowGroup]


@dataclass(frozen=True)
class ReportDescription:
    """The parts of a report that depend on the task but not on a rung."""

    #: What the estimates assume. It completes "assuming that ...".
    assumption: str
    #: Sentences on the data, for the answer.
    sentences: list[str] = field(default_factory=list)
    #: The field of a rung that is the x axis of the curves.
    size_axis: Literal["ratio", "params"] = "ratio"
    input_panels: list[InputPanel] = field(default_factory=list)
    input_caption: str = ""
    diagrams: list[Diagram] = field(default_factory=list)
    diagram_title: str = ""
    diagram_caption: str = ""
    #: Sentences on when the estimate fails, which the page shows beside the answer.
    limitations: list[str] = field(default_factory=list)
    #: The name of each of the prediction's views, or no names.
    view_names: list[str] = field(default_factory=list)
    #: Sentences on how the data were processed, which follow the answer.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ViewScores:
    """The estimated PSNR of each view of a prediction, in dB."""

    psnr: list[float]
    low: list[float]
    high: list[float]
    #: Whether the view's figure extrapolates beyond the evidence.
    extrapolates: list[bool]


@dataclass(frozen=True)
class EstimateDescription:
    """The parts of a report that depend on the task and on one estimate."""

    #: Sentences for the answer, if it names this estimate's rung.
    sentences: list[str] = field(default_factory=list)
    #: l2 norms by their labels. Their squares sum to the square of the estimate.
    error_parts: dict[str, float] = field(default_factory=dict)
    views: ViewScores | None = None
    #: Whether the measurements limit the accuracy more than the model's size does.
    is_limited_by_data: bool = False
    #: Sentences that follow the answer, if it names this estimate's rung.
    notes: list[str] = field(default_factory=list)
