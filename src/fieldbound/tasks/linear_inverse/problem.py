"""An inverse problem's data, as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fieldbound.data.signal import Layout, Signal, hash_array
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata

if TYPE_CHECKING:
    from fieldbound.inverse.reconstructors import Reconstructor

#: The role of the stored measurements.
MEASUREMENTS = "measurements"


@dataclass(frozen=True)
class MeasurementOrder:
    """A linear map from the operator's measurements to the layout of the user's file.

    Attributes:
        shape: The shape of the user's array.
        indices: For each measurement after `mixing`, its flat index in the user's array.
        phase: Unit-magnitude factors from the user's values to the operator's, or None.
        mixing: The matrix from the first axis of the operator's measurements to the user's
            channels, such as from virtual coils to measured ones. None for the identity.
    """

    shape: tuple[int, ...]
    indices: np.ndarray
    phase: np.ndarray | None = None
    mixing: np.ndarray | None = None

    def arrange_entries(self, values: np.ndarray) -> np.ndarray:
        """Return an array of the shape of `indices` in the user's order, unchanged."""
        arranged = np.empty(values.size, values.dtype)
        arranged[self.indices.ravel()] = values.ravel()
        return arranged.reshape(self.shape)


@dataclass
class InverseProblem:
    """Validated measurements, and the arrays from which their task builds the operator.

    Attributes:
        name: The data's name, for display.
        layout: That of the output image. Apart from axes of length 1 and any crop, its shape is
            the operator's.
        measurements: Of the operator's `measurement_shape`, and zero where unmeasured.
        operator_arrays: By role, what `InverseTask.build_operator` reads.
        noise: The standard deviation of a measurement's noise, if it is known.
        truth: The ground truth, which only sets `actual`.
        roi: The region of interest.
        metadata: What is known of the problem before it is solved.
        declared_peak: PSNR's peak, if the data declares one.
        notes: Sentences on the inputs, for the answer.
        key_parts: JSON values that change the result and are in no array.
        display_arrays: By role, (*lattice, channels) arrays that only the report reads.
    """

    name: str
    layout: Layout
    measurements: np.ndarray
    operator_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    noise: float | None = None
    truth: Signal | None = None
    roi: Signal | None = None
    metadata: InverseMetadata = field(default_factory=InverseMetadata)
    declared_peak: float | None = None
    notes: list[str] = field(default_factory=list)
    key_parts: list[Any] = field(default_factory=list)
    display_arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def list_key_parts(self) -> list[Any]:
        """Return, as JSON, everything that changes the reconstruction or its estimated error."""
        arrays = {MEASUREMENTS: self.measurements, **self.operator_arrays}
        digests = {role: hash_array(array) for role, array in arrays.items()}
        return [digests, self.noise, self.layout.shape, self.metadata.crop, *self.key_parts]

    def compute_arrays(self, keeps_all_measurements: bool = False) -> dict[str, np.ndarray]:
        """Return the arrays to store, including any that are expensive, such as coil maps.

        Args:
            keeps_all_measurements: Whether to skip any lossy compression that the user did not
                ask for, so that the user's own method gets the measured values.
        """
        return {MEASUREMENTS: self.measurements, **self.operator_arrays, **self.display_arrays}

    def derive_arrays(self, image: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays to store that follow from the built-in (*lattice, channels) image."""
        return {}

    def get_exact_image(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """Return the (*lattice, channels) image if the measurements determine it without error."""
        return None

    def compute_truth(
        self, arrays: Mapping[str, np.ndarray], metadata: InverseMetadata
    ) -> np.ndarray | None:
        """Return the (*lattice, channels) ground truth, and note in `metadata` how it compares."""
        return None if self.truth is None else self.truth.values_with_nan

    def get_measurement_order(self, arrays: Mapping[str, np.ndarray]) -> MeasurementOrder | None:
        """Return the user's layout of the measurements, if it differs from the operator's."""
        return None

    def adapt_method(self, name: str, method: "Reconstructor") -> "Reconstructor":
        """Return a user's method with its output in the conventions of the operator."""
        return method

    def get_command_arrays(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return, by placeholder, the constant files that a `method_command` may read."""
        return {role: arrays[role] for role in self.operator_arrays if role != "mask"}

    @property
    def uses_bart_files(self) -> bool:
        """Whether a `method_command` exchanges BART's files rather than NPY."""
        return False
