"""A scan as an inverse problem: its virtual coils and maps, its truth and its file's layout."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from typing_extensions import override

from fieldbound.data.signal import Signal, hash_array
from fieldbound.errors import InputError
from fieldbound.inverse.reconstructors import Reconstructor
from fieldbound.memory import check_memory
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata
from fieldbound.tasks.linear_inverse.problem import MEASUREMENTS, InverseProblem, MeasurementOrder
from fieldbound.tasks.mri import coils, user_layout, virtual_coils
from fieldbound.tasks.mri.anatomy import extract_anatomy
from fieldbound.tasks.mri.folding import is_anatomy_at_border
from fieldbound.tasks.mri.fourier import convert_to_tensor, transform_to_images
from fieldbound.tasks.mri.kspace_data import SLICES, KSpaceData
from fieldbound.tasks.mri.metadata import ANATOMY, COIL_MAPS, COIL_TRANSFORM, MRIMetadata
from fieldbound.tasks.mri.phase_alignment import PhaseAlignedMethod
from fieldbound.tasks.mri.readers.truth import ScanTruth
from fieldbound.tasks.mri.virtual_coils import mix_coils

#: The estimate extrapolates if this fraction of an axis lies beyond its outermost sample.
MIN_UNSAMPLED_FRACTION = 0.15
#: A noise scan's level is replaced with an estimate if the data contradict it by this factor.
MAX_NOISE_SCAN_RATIO = 1.5
#: A trajectory's samples have no fixed scale, so a truth that differs by this factor is rescaled.
MAX_TRUTH_RATIO = 1.5


class ScanProblem(InverseProblem):
    """A scan. `scan_truth` only ever sets `actual`.

    The operator's coils are virtual ones, and its maps are those of the measured coils after the
    same transform. The image therefore keeps the scale of the measured coils' root-sum-of-squares.

    Args:
        scan: The measured or simulated data.
        truth: The ground truth.
        roi: The region of interest.
        map_set_count: The number of sets of maps to estimate, by default as the data require.
        virtual_coil_count: The number of coils after compression, by default as the data allow.
    """

    metadata: MRIMetadata

    def __init__(
        self,
        scan: KSpaceData,
        truth: ScanTruth | None,
        roi: Signal | None,
        map_set_count: int | None = None,
        virtual_coil_count: int | None = None,
    ) -> None:
        self.scan, self.scan_truth = scan, truth
        self.map_set_count, self.virtual_coil_count = map_set_count, virtual_coil_count
        self._check_scan()
        crop = None
        if scan.crop is not None:
            sides = (slice(None),) * len(scan.frame_shape) + scan.crop
            crop = [side.indices(n)[:2] for side, n in zip(sides, scan.image_shape, strict=True)]
        metadata = MRIMetadata(
            acceleration=scan.acceleration,
            coils=len(scan.kspace),
            crop=crop,
            extrapolates=_has_unsampled_margin(scan),
        )
        arrays = {"mask": scan.mask, "maps": scan.maps, "trajectory": scan.trajectory}
        coil_arrays = (scan.calibration, scan.noise_covariance)
        key_parts = [None if array is None else hash_array(array) for array in coil_arrays]
        super().__init__(
            scan.name,
            scan.layout,
            scan.kspace,
            {role: array for role, array in arrays.items() if array is not None},
            scan.noise,
            None,
            roi,
            metadata,
            notes=list(scan.notes),
            key_parts=[*key_parts, scan.frame_axis, map_set_count, virtual_coil_count],
        )

    @property
    def _needs_maps(self) -> bool:
        return len(self.scan.kspace) > 1 and self.scan.maps is None

    def _check_scan(self) -> None:
        scan, coil_count = self.scan, len(self.scan.kspace)
        if self._needs_maps:
            check_memory(
                coils.estimate_espirit_memory(coil_count, scan.map_shape[1:]),
                f"estimating the coil maps of {scan.name}, of shape {scan.kspace.shape},",
            )
        if scan.frame_axis == SLICES and not (is_measured := scan.mask.any((1, 2))).all():
            raise InputError(
                f"slice {is_measured.argmin()} of {scan.name} is all zeros: "
                "remove it, or choose another with slice="
            )
        # A trajectory's nearest sample may lie beside the center.
        max_radius = 0 if scan.trajectory is None else 2 / min(scan.spatial_shape)
        if not scan.mask[scan.radius <= max_radius].any():
            raise InputError(
                f"the center of {scan.name}'s k-space is not measured, so the image's mean is "
                "unknown; check that the mask or trajectory is centered as k-space is"
            )
        if (self.virtual_coil_count or 1) > coil_count:
            raise InputError(
                f"virtual_coils must be from 1 to {coil_count}, the coil count of {scan.name}; "
                f"got {self.virtual_coil_count}"
            )
        if self.map_set_count == 2 and (self.virtual_coil_count or coil_count) < 2:
            raise InputError("map_sets=2 needs at least 2 coils; got 1")
        if self._needs_maps:
            for mask in coils.list_calibration_masks(scan):
                coils.find_calibration_shape(mask)

    def _select_noise_covariance(self) -> np.ndarray | None:
        """Return the covariance to whiten with, and check a noise scan's level against the data."""
        scan, metadata = self.scan, self.metadata
        if scan.noise == 0 or (len(scan.kspace) == 1 and scan.noise_covariance is None):
            return None
        estimate = virtual_coils.estimate_noise_covariance(scan)
        if scan.noise_covariance is None:
            if estimate is None or not virtual_coils.is_significantly_colored(*estimate):
                return None
            metadata.prewhitening = "data"
            return estimate[0]
        # A trajectory's estimate is from the edge of the band, which the receiver attenuates.
        is_checkable = scan.is_noise_from_scan and scan.trajectory is None
        if estimate is not None and scan.noise is not None and is_checkable:
            ratio = scan.noise / virtual_coils.compute_noise_std(estimate[0])
            if abs(math.log(ratio)) > math.log(MAX_NOISE_SCAN_RATIO):
                self.noise, metadata.noise_scan_ratio = None, ratio
        if len(scan.kspace) == 1:
            return None
        metadata.prewhitening = "noise scan"
        return scan.noise_covariance

    def _estimate_maps(self, transform: np.ndarray | None) -> np.ndarray:
        """Return the requested sets of maps, and record a fault if the data need more."""
        sets = coils.estimate_coil_maps(
            self.scan, 2 if self.map_set_count == 2 else None, transform
        )
        is_unconfirmed = self.scan.calibration is not None and self.map_set_count != 2
        if len(sets) == 2 and is_unconfirmed:
            virtual_scan = replace(self.scan, kspace=mix_coils(transform, self.scan.kspace))
            if not is_anatomy_at_border(virtual_scan, mix_coils(transform, sets, 1)):
                return sets[:1]
        if len(sets) > (self.map_set_count or 2):
            self.metadata.model_fault = (
                "the calibration data need a second set of coil maps, so the field of view is "
                "probably folded: omit map_sets=1"
            )
        return sets[: self.map_set_count]

    @override
    def compute_arrays(self, keeps_all_measurements: bool = False) -> dict[str, np.ndarray]:
        scan, metadata, arrays = self.scan, self.metadata, super().compute_arrays()
        coil_count = self.virtual_coil_count or (
            len(scan.kspace) if keeps_all_measurements else None
        )
        covariance = self._select_noise_covariance()
        transform = virtual_coils.compute_coil_transform(scan, covariance, coil_count)
        if transform is not None:
            arrays |= {COIL_TRANSFORM: transform, MEASUREMENTS: mix_coils(transform, scan.kspace)}
            metadata.virtual_coils = len(transform) if len(transform) < metadata.coils else None
        if self._needs_maps or scan.maps is not None or scan.frame_axis == SLICES:
            sets = self._estimate_maps(transform) if self._needs_maps else scan.map_sets
            metadata.map_sets = len(sets)
            arrays[COIL_MAPS] = user_layout.convert_to_output_maps(scan, sets)
            # The operator takes maps for each slice only with an axis of sets.
            has_set_axis = len(sets) > 1 or scan.frame_axis == SLICES
            arrays["maps"] = mix_coils(transform, sets, 1)[slice(None) if has_set_axis else 0]
        zero_filled = self._get_virtual_scan(arrays).zero_filled
        return arrays | {"zero_filled": self._convert_to_lattice(zero_filled)}

    def _get_virtual_scan(self, arrays: Mapping[str, np.ndarray]) -> KSpaceData:
        return replace(self.scan, kspace=arrays[MEASUREMENTS], maps=arrays.get("maps"))

    def _convert_to_lattice(self, image: np.ndarray) -> np.ndarray:
        return ImageMapping(self.layout, self.metadata.crop).to_lattice(convert_to_tensor(image))

    @override
    def derive_arrays(self, image: np.ndarray) -> dict[str, np.ndarray]:
        return {ANATOMY: extract_anatomy(image, self.layout)}

    @override
    def get_exact_image(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
        # By Parseval's theorem, the k-space loss is then the distance to the zero-filled image.
        is_complete = self.scan.trajectory is None and self.scan.mask.all()
        return arrays["zero_filled"] if self.noise == 0 and is_complete else None

    @override
    def compute_truth(
        self, arrays: Mapping[str, np.ndarray], metadata: InverseMetadata
    ) -> np.ndarray | None:
        assert isinstance(metadata, MRIMetadata)
        metadata.truth_noise, metadata.truth_scale = 0.0, None
        if self.scan_truth is None:
            return None
        scan, truth = self._get_virtual_scan(arrays), self.scan_truth.values
        if truth.ndim > len(scan.image_shape):
            metadata.truth_noise = metadata.noise
            kspace = mix_coils(arrays.get(COIL_TRANSFORM), truth)
            images = transform_to_images(kspace, len(scan.spatial_shape))
            return self._convert_to_lattice(scan.combine_coil_images(images))
        # Estimated maps leave the image's phase open, and a real truth may lack its own.
        zero_filled = self.layout.from_lattice(arrays["zero_filled"])
        lacks_phase = not truth.imag.any() and _has_phase(zero_filled, truth.real)
        metadata.magnitudes_only = self.scan_truth.is_magnitude or lacks_phase or self._needs_maps
        if scan.trajectory is not None:
            metadata.truth_scale = _find_truth_scale(zero_filled, truth)
        return self.layout.to_lattice(truth * (metadata.truth_scale or 1))

    @override
    def get_measurement_order(self, arrays: Mapping[str, np.ndarray]) -> MeasurementOrder:
        return user_layout.create_measurement_order(self.scan, arrays.get(COIL_TRANSFORM))

    @override
    def adapt_method(self, name: str, method: Reconstructor) -> Reconstructor:
        return PhaseAlignedMethod(name, method, self._needs_maps, self.notes.append)

    @override
    def get_command_arrays(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return user_layout.create_command_arrays(self.scan, arrays.get(COIL_MAPS))

    @property
    @override
    def uses_bart_files(self) -> bool:
        return self.scan.source_order is not None and self.scan.source_order.is_bart


def _has_unsampled_margin(scan: KSpaceData) -> bool:
    """Return whether an end of an axis of k-space was never sampled, as in partial Fourier."""
    if scan.trajectory is not None:
        return bool(scan.radius[scan.mask].max() < 1 - 2 * MIN_UNSAMPLED_FRACTION)
    mask = scan.mask if scan.frame_axis is None else np.asarray(scan.mask.any(0))
    for axis, length in enumerate(mask.shape):
        sampled = np.flatnonzero(np.moveaxis(mask, axis, 0).reshape(length, -1).any(1))
        if max(sampled[0], length - 1 - sampled[-1]) > MIN_UNSAMPLED_FRACTION * length:
            return True
    return False


def _has_phase(image: np.ndarray, magnitude: np.ndarray) -> bool:
    """Return whether `abs(image)` agrees with a real truth much better than `image` does."""
    return bool(
        np.sum(image.real * magnitude, dtype=float)
        < 0.9 * np.sum(np.abs(image) * magnitude, dtype=float)
    )


def _find_truth_scale(gridded: np.ndarray, truth: np.ndarray) -> float | None:
    """Return the factor from the truth's units to the image's, or None if they agree."""
    magnitude = np.abs(truth).astype(float)
    scale = float(np.sum(np.abs(gridded) * magnitude) / (np.sum(magnitude**2) or 1))
    if not scale or abs(math.log(scale)) < math.log(MAX_TRUTH_RATIO):
        return None
    # A plain sum over the pixels, or their mean, has an exact factor.
    for exact_scale in math.prod(truth.shape[-2:]) ** np.array([0.5, -0.5]):
        if abs(math.log(scale / exact_scale)) < math.log(MAX_TRUTH_RATIO):
            return float(exact_scale)
    raise InputError(
        f"the truth is about {1 / scale:.3g} times the scan's image, which is the samples' "
        "orthonormal inverse Fourier transform: save it on that scale"
    )
