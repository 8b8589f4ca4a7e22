"""From an inverse problem to a study: its reconstruction, and the scores of any methods."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch import Tensor
from typing_extensions import override

from fieldbound.data.signal import Signal, hash_array
from fieldbound.estimation.ladder import BoundAssumptions
from fieldbound.inverse.bootstrap import BootstrapResult, estimate_errors
from fieldbound.inverse.contrast import measure_contrast_recovery
from fieldbound.inverse.methods import CheckedMethod, convert_measurements
from fieldbound.inverse.model_check import find_model_fault
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import Reconstructor
from fieldbound.inverse.results import compute_error_ratio_db
from fieldbound.memory import check_memory
from fieldbound.storage.directory import StudyDirectory
from fieldbound.storage.fits import PREDICTION, FitRecord, compute_cache_key
from fieldbound.storage.manifest import LadderEntry, Manifest, RungEntry
from fieldbound.tasks.base import TaskInputs
from fieldbound.tasks.linear_inverse.images import ImageMapping
from fieldbound.tasks.linear_inverse.metadata import InverseMetadata, MethodDifference
from fieldbound.tasks.linear_inverse.methods import resolve_methods
from fieldbound.tasks.linear_inverse.options import MethodOptions
from fieldbound.tasks.linear_inverse.problem import MEASUREMENTS, InverseProblem
from fieldbound.tasks.linear_inverse.recovery import CONTRAST_RECOVERY
from fieldbound.tasks.linear_inverse.task import BUILTIN, EXTERNAL

if TYPE_CHECKING:
    from fieldbound.tasks.linear_inverse.task import InverseTask

#: Part of the cache key. Increment it with any change to the reconstruction or to its scores.
ALGORITHM_VERSION = 12
#: The bootstrap's peak memory, in copies of the measurements and of the image.
MEASUREMENT_COPY_COUNT, IMAGE_COPY_COUNT = 24, 160
#: The roles of the stored simulation's arrays start with this.
SIMULATION_PREFIX = "simulation."


@dataclass
class InverseInputs(TaskInputs):
    """A validated problem. Its expensive results are computed once, and then reused."""

    task_type: type["InverseTask"]
    problem: InverseProblem
    options: Any
    #: By role, the arrays that remain to be stored.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    #: By arch and size, the record and the arrays of each scored method.
    method_fits: dict[tuple[str, int], tuple[FitRecord, dict[str, np.ndarray]]] = field(
        default_factory=dict
    )

    @classmethod
    def from_problem(
        cls, task_type: type["InverseTask"], problem: InverseProblem, options: Any
    ) -> Self:
        """Check that the problem fits in memory, and describe its study."""
        image_bytes = 4 * problem.layout.domain.sample_count
        check_memory(
            MEASUREMENT_COPY_COUNT * problem.measurements.nbytes + IMAGE_COPY_COUNT * image_bytes,
            f"reconstructing {problem.name} from {problem.measurements.shape} measurements",
        )
        key = compute_cache_key(ALGORITHM_VERSION, task_type.name, problem.list_key_parts())
        manifest = Manifest(task_type.name, problem.name, key, problem.layout, notes=problem.notes)
        manifest.task_metadata = problem.metadata.to_json()
        return cls(manifest, task_type, problem, options)

    @property
    def _mapping(self) -> ImageMapping:
        return ImageMapping(self.problem.layout, self.problem.metadata.crop)

    def _run_bootstrap(
        self, operator: LinearOperator, methods: Mapping[str, Reconstructor | None]
    ) -> tuple[BootstrapResult, InverseMetadata]:
        """Return the bootstrap's result, and the metadata with its findings."""
        measurements = convert_measurements(self.arrays[MEASUREMENTS], operator)
        result = estimate_errors(measurements, operator, methods, self.problem.noise)
        fault = self.problem.metadata.model_fault or find_model_fault(
            measurements, operator, result
        )
        values = {
            "model_fault": fault,
            "noise": result.noise.std,
            "noise_is_known": not result.noise.is_estimated,
            "noise_properties": list(result.noise.properties),
            "weight": result.reconstructor.weight,
        }
        return result, self.problem.metadata.model_copy(update=values)

    def _measure_recovery(
        self, operator: LinearOperator, method: Reconstructor, image: Tensor, amplitude: float
    ) -> np.ndarray:
        """Return the (*lattice, channels) contrast recovery of a method whose output is `image`."""
        measurements = convert_measurements(self.arrays[MEASUREMENTS], operator)
        recovery = measure_contrast_recovery(method, measurements, operator, image, amplitude)
        has_map_sets = recovery.ndim > len(self.problem.layout.shape) and operator.dtype.is_complex
        return self._mapping.to_lattice(recovery[0] if has_map_sets else recovery)

    def _reconstruct_image(self) -> None:
        """Compute the image that fields are fitted to, and the simulation that scores them."""
        self.arrays = self.problem.compute_arrays()
        self.manifest.task_metadata = self.problem.metadata.to_json()
        if (image := self.problem.get_exact_image(self.arrays)) is None:
            operator = self.task_type.build_operator(self.problem.layout, self.arrays, self.options)
            result, metadata = self._run_bootstrap(operator, {BUILTIN: None})
            estimate = result.estimates[BUILTIN]
            image = self._mapping.to_lattice(estimate.image)
            metadata.reconstruction_error = self._mapping.convert_estimate(estimate)[0].l2
            metadata.unmeasured_fraction = estimate.unmeasured_fraction
            self.manifest.task_metadata = metadata.to_json()
            for name, array in result.to_arrays().items():
                self.arrays[SIMULATION_PREFIX + name] = array
        self.arrays |= {"signal": image, **self.problem.derive_arrays(image)}

    def score_methods(self, options: MethodOptions) -> None:
        """Run and score each method, and list it in the manifest as a rung. Write nothing."""
        problem, manifest = self.problem, self.manifest
        has_own_method = options.method is not None or options.method_command is not None
        self.arrays = problem.compute_arrays(keeps_all_measurements=has_own_method)
        operator = self.task_type.build_operator(problem.layout, self.arrays, self.options)
        methods = resolve_methods(options, problem, operator, self.arrays)
        result, metadata = self._run_bootstrap(operator, methods)
        metadata.methods = list(methods)
        amplitude = options.feature_contrast * result.reconstructor.intensity_scale
        metadata.feature_amplitude = amplitude
        for size, (name, estimate) in enumerate(result.estimates.items(), start=1):
            score, arrays = self._mapping.convert_estimate(estimate)
            arrays[PREDICTION] = self._mapping.to_lattice(estimate.image)
            method: Reconstructor = result.reconstructor
            if (function := methods[name]) is not None:
                method = checked = CheckedMethod(name, function)
                checked.call_count = estimate.call_count
            arrays[CONTRAST_RECOVERY] = self._measure_recovery(
                operator, method, estimate.image, amplitude
            )
            arch = BUILTIN if function is None else EXTERNAL
            self.method_fits[arch, size] = FitRecord(score=asdict(score)), arrays
        estimates = [self._mapping.crop_estimate(item) for item in result.estimates.values()]
        predictions = [arrays[PREDICTION] for _, arrays in self.method_fits.values()]
        metadata.differences = [
            MethodDifference(
                first=i,
                second=j,
                ratio_db=compute_error_ratio_db(estimates[i], estimates[j]),
                spread_db=result.difference_spreads_db[metadata.methods[i], metadata.methods[j]],
            )
            for i, j in itertools.combinations(range(len(estimates)), 2)
            if not (metadata.model_fault or estimates[i].reason or estimates[j].reason)
        ]
        manifest.task_metadata = metadata.to_json()
        # A method's code has no fingerprint, so its output identifies the study.
        manifest.digest = compute_cache_key(
            manifest.digest, metadata.methods, amplitude, *map(hash_array, predictions)
        )
        # The built-in image sets the peak, so that PSNRs from separate commands are comparable.
        image = self._mapping.to_lattice(result.image)
        self._set_default_peak(image)
        self.arrays |= problem.derive_arrays(image)
        for arch, size in self.method_fits:
            key = compute_cache_key(manifest.digest, arch)
            ladder = LadderEntry(key, {"arch": arch}, BoundAssumptions(knob="method"), [])
            rung = RungEntry(size, problem.layout.domain.sample_count, [0])
            manifest.ladders.setdefault(arch, ladder).add_rungs([rung])

    def _set_default_peak(self, image: np.ndarray) -> None:
        problem = self.problem
        signal = Signal(problem.name, image, problem.layout, declared_peak=problem.declared_peak)
        uses_magnitude = self.task_type.uses_magnitude_peak
        self.manifest.default_peak = signal.magnitude_peak if uses_magnitude else signal.peak

    @override
    def prepare_inputs(self, directory: StudyDirectory) -> None:
        manifest = self.manifest
        for (arch, size), (record, arrays) in self.method_fits.items():
            directory.get_fit(manifest.ladders[arch].key, size, 0).write_record(record, arrays)
        if not self.method_fits and not directory.reuse_cached_inputs(manifest):
            self._reconstruct_image()
        for role in self.arrays.keys() & self.task_type.named_roles:
            directory.store_named_input(manifest, role, self.arrays.pop(role))
        directory.store_inputs(manifest, **self.arrays)
        self.arrays = {}
        stored = directory.map_inputs(manifest)
        if not self.method_fits:
            self._set_default_peak(stored["signal"])
        metadata = self.task_type.metadata_type.model_validate(manifest.task_metadata)
        metadata.magnitudes_only = False
        directory.store_inputs(manifest, truth=self.problem.compute_truth(stored, metadata))
        directory.store_analysis_inputs(manifest, roi=self.problem.roi)
        manifest.task_metadata = metadata.to_json()
