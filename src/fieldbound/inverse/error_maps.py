"""Where the error lies, and how much of it is in the operator's null space."""

import torch
from torch import Tensor

from fieldbound.inverse.bands import compute_local_mean
from fieldbound.inverse.normal_equations import NormalEquations
from fieldbound.inverse.operator import LinearOperator
from fieldbound.inverse.reconstructors import get_normal_operator
from fieldbound.inverse.simulation import Simulation

#: The map is a product of these powers of: simulated errors, fold variance, and curvature.
MAP_EXPONENTS = (0.7, 0.35, 0.15)
MAP_FLOOR = 0.02
#: Image components whose eigenvalue of A^H A / gain is below this count as unmeasured.
NULL_EIGENVALUE = 1e-3
NULL_STEP_COUNT = 20


def compute_reference_profile(simulation: Simulation) -> Tensor:
    """Return a positive image that is proportional to our method's local error variance."""
    operator, reference = simulation.operator, simulation.references[0]
    image = reference.image
    variance = torch.stack([(f - image).abs().square() for f in reference.fold_images.values()])
    detail = image.real - compute_local_mean(image.real, operator, 0.5)
    curvature = detail.square()
    if image.is_complex():
        curvature += (image.imag - compute_local_mean(image.imag, operator, 0.5)).square()
    factors = (
        compute_local_mean(simulation.error_variance, operator, 1),
        compute_local_mean(variance.mean(0).sqrt(), operator, 1).square(),
        compute_local_mean(curvature, operator, 1),
    )
    profile = torch.ones(operator.shape)
    for factor, exponent in zip(factors, MAP_EXPONENTS, strict=True):
        profile *= ((factor / factor.mean()).nan_to_num(1) + MAP_FLOOR) ** exponent
    profile = operator.apply_support(profile)
    if operator.has_time_axis:
        profile = profile * _compute_frame_factors(simulation, profile)
    return profile


def _compute_frame_factors(simulation: Simulation, profile: Tensor) -> Tensor:
    """Return the factors that give each frame or slice of `profile` its simulated squared error.

    The profile follows the image's detail, so it alone would give a dim slice too little noise.
    """
    pairs = zip(simulation.scans, simulation.references, strict=True)
    errors = [(r.image - scan.truth).abs().square() for scan, r in pairs if scan.truth is not None]
    axes = [axis for axis in range(-profile.ndim, 0) if axis != simulation.operator.time_axis]
    factors = torch.stack(errors).mean(0).sum(axes, keepdim=True) / profile.sum(axes, keepdim=True)
    factors = factors.nan_to_num(0, posinf=0)
    return (factors / factors.max()).nan_to_num(1)


def compute_variance_map(
    simulation: Simulation,
    profile: Tensor,
    image: Tensor,
    errors: tuple[float, float],
    reference_error: float,
) -> Tensor:
    """Return each entry's expected squared error.

    Args:
        simulation: The shared simulation.
        profile: The result of `compute_reference_profile`.
        image: The method's image.
        errors: Its squared errors outside and inside the unobserved region, to which the map sums.
        reference_error: Our squared error outside the unobserved region.
    """
    unobserved = simulation.unobserved_region
    distance = (image - simulation.references[0].image).abs().square()
    variance = profile * (reference_error / profile[~unobserved].sum())
    variance += compute_local_mean(distance * ~unobserved, simulation.operator, 0.7)
    variance *= errors[0] / variance[~unobserved].sum()
    if unobserved.any():
        # The error in a hole grows with the distance from its measured boundary.
        depth = compute_local_mean(unobserved.float(), simulation.operator, 3)[unobserved].square()
        variance[unobserved] = errors[1] * depth / depth.sum()
    return variance


def project_unmeasured(image: Tensor, operator: LinearOperator) -> Tensor:
    """Return the part of `image` that lies in the operator's null space."""
    normal = get_normal_operator(operator, image.device)
    system = NormalEquations(normal, torch.full(operator.spatial_shape, NULL_EIGENVALUE))
    return image - system.solve_system(normal(image), NULL_STEP_COUNT)
