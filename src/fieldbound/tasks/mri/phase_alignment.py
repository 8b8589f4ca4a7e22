"""A method's image in the phase convention of the operator.

Any smooth phase can be moved between the maps and the image, so a method that calibrates its own
maps differs from the operator's image by a phase that is no error. So does a magnitude image.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fieldbound.inverse.bands import compute_local_mean
from fieldbound.inverse.methods import convert_image
from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import Reconstructor, TikhonovReconstructor

#: The phase difference is smoothed over this fraction of the field of view.
SMOOTHING_FRACTION = 0.03
#: A method has another convention if alignment leaves at most this fraction of its squared misfit.
MAX_MISFIT_FRACTION = 0.5
REFERENCE_METHOD = TikhonovReconstructor(0.01, step_count=10)


class PhaseAlignedMethod:
    """Aligns every output of a method, if its first output shows another phase convention.

    Args:
        name: The method's name, for messages.
        method: The method. Its first call must be on the measured scan.
        has_estimated_maps: Otherwise the convention is known, and only magnitudes are aligned.
        add_note: Receives a sentence for the answer if the outputs are aligned.
    """

    def __init__(
        self,
        name: str,
        method: Reconstructor,
        has_estimated_maps: bool,
        add_note: Callable[[str], None],
    ) -> None:
        self._name, self._method, self._add_note = name, method, add_note
        self._has_estimated_maps = has_estimated_maps
        self._needs_alignment: bool | None = None

    def __call__(self, measurements: Tensor, operator: LinearOperator) -> object:
        """Return the method's image. Only its arguments determine the phase that is removed."""
        output = self._method(measurements, operator)
        if self._needs_alignment is False:
            return output
        image = convert_image(output, operator, f"the output of method {self._name!r}")
        if self._needs_alignment is None and not self._has_estimated_maps and image.imag.any():
            self._needs_alignment = False
            return image
        measurements = measurements.cpu()
        aligned = _align_phase(image, REFERENCE_METHOD(measurements, operator), operator)
        if self._needs_alignment is None:
            before, after = (compute_energy(operator(x) - measurements) for x in (image, aligned))
            self._needs_alignment = after < MAX_MISFIT_FRACTION * before
            if self._needs_alignment:
                self._add_note(
                    f"The image of {self._name} is a magnitude or has another phase convention, so "
                    "it was given the smooth phase of the data. Its magnitude is unchanged."
                )
        return aligned if self._needs_alignment else image


def _align_phase(image: Tensor, reference: Tensor, operator: LinearOperator) -> Tensor:
    """Return `image` times the smooth phase that brings it closest to `reference`."""
    product = reference.to(torch.complex128) * image.conj()
    std = SMOOTHING_FRACTION * min(operator.spatial_shape)
    return image * torch.exp(1j * compute_local_mean(product, operator, std).angle().float())
