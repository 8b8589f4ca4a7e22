"""The definitions of the terms that the HTML report uses."""

import re
from typing import NamedTuple


class Term(NamedTuple):
    """A glossary entry."""

    title: str
    #: The regular expression of the words that it explains, ignoring case.
    pattern: str
    definition: str

    @property
    def anchor(self) -> str:
        """The id of the entry's element."""
        return "term-" + re.sub(r"\W+", "-", self.title.lower()).strip("-")

    def occurs_in(self, text: str) -> bool:
        """Return whether `text` uses the term."""
        return re.search(rf"\b({self.pattern})", text, re.IGNORECASE) is not None


#: A table's heading links to the first term that it uses, so the specific terms come first.
TERMS = (
    Term(
        "Miss",
        r"miss\b",
        "The estimated PSNR minus the actual one, in dB. A positive miss is optimistic.",
    ),
    Term(
        "Interval",
        "interval",
        "A range that is expected to hold the true value as often as its percentage says. That "
        "rate was measured on other data and is not proved for these.",
    ),
    Term(
        "Paper's estimate and heatmap",
        "paper",
        "The predictor of Nguyen and Fridovich-Keil, “Bounding Global and Local Compression Error "
        "of Signal Parameterizations”: the difference from the next larger model, times a constant "
        "for the family. It changes with the spacing of the sizes.",
    ),
    Term(
        "PSNR and peak",
        "psnr",
        "The peak signal-to-noise ratio is 20 log10(peak / RMSE), in decibels (dB). Higher is "
        "better, and 6 dB more is half the error. The peak is the value that counts as full scale.",
    ),
    Term(
        "NRMSE",
        "nrmse",
        "The l2 error inside the anatomy, divided by the l2 norm of the image there.",
    ),
    Term(
        "RMSE and l2",
        "rmse|l2",
        "The l2 error is the square root of the sum of the squared errors, so it grows with the "
        "number of samples. The root mean square error (RMSE) takes their mean instead, so a "
        "region's RMSE can be compared with the whole signal's. Both are in the signal's units.",
    ),
    Term(
        "SSIM",
        "ssim",
        "The structural similarity to the truth, which is 1 for a perfect reconstruction.",
    ),
    Term(
        "Ladder error",
        "ladder error",
        "The part of the error that larger models would remove. It is not the error against the "
        "signal, so it has no PSNR.",
    ),
    Term(
        "Estimate",
        "estimate",
        "The number to act on. It is computed without the truth, from the reconstructions and from "
        "whatever the task can hold out: measurements, views or validation samples.",
    ),
    Term(
        "Actual",
        "actual",
        "The distance to the truth, where one was given. No other number depends on it.",
    ),
    Term(
        "Bound",
        r"bound\b",
        "A worst case from a numbered theorem or remark of the paper by Nguyen and Fridovich-Keil. "
        "It holds if the best error never rises with size (A1), is convex in size (A2), and is "
        "zero at d* parameters (A3). Where the data contradict one of these, it is marked (!).",
    ),
    Term(
        "d/n",
        "d/n",
        "The model's parameter count d, divided by the signal's sample count n.",
    ),
    Term(
        "Family, ladder and rung",
        r"rung|ladder|size\b",
        "A family is a kind of model. A ladder is that model fitted at several sizes, and a rung "
        "is one of those sizes.",
    ),
    Term(
        "Restart",
        "restart",
        "One of several fits of a rung from different random initial values.",
    ),
    Term(
        "Error map and band",
        r"error map|band\b",
        "The error map is the expected absolute error at each sample. The band is a limit that "
        "the error should stay below at 90% of the samples.",
    ),
    Term(
        "Contrast recovery",
        "contrast",
        "The fraction of a small feature's contrast that would survive at each position, if it "
        "were added before the measurement. A low error does not imply a high recovery.",
    ),
    Term(
        "Edge map and score",
        "edge map|spearman",
        "A map's score is its Spearman (rank) correlation with the actual error, and 1 is perfect. "
        "The edge map is the reconstruction's gradient, which a useful map has to beat.",
    ),
    Term(
        "Model, unmeasured and noise",
        "unmeasured|^model$|^noise$",
        "The parts of the error that come from the model's limited size, from what the "
        "measurements do not determine, and from their noise. Their squares add up.",
    ),
    Term(
        "Held-out measurements",
        "held-out",
        "Measurements that are hidden from the method in extra runs, to see how well it predicts "
        "them.",
    ),
    Term(
        "Forward model",
        "forward model",
        "The equations that turn an image into measurements, such as a scan's coil sensitivities "
        "and sampling pattern.",
    ),
    Term(
        "Calibration",
        "calibrat",
        "The fit of the estimate's constants and intervals to other signals whose truth is known.",
    ),
)


def find_term(heading: str) -> Term | None:
    """Return the term that explains a table's heading."""
    return next((term for term in TERMS if term.occurs_in(heading)), None)


def list_terms(text: str) -> list[Term]:
    """Return the terms that `text` or their own definitions use, in alphabetical order."""
    text += "".join(term.definition for term in TERMS if term.occurs_in(text))
    return sorted((term for term in TERMS if term.occurs_in(text)), key=lambda t: t.title.lower())
