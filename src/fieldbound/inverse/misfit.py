"""The squared residual of the measurements, with its gradient from one product with A^H A."""

from torch import Tensor

from fieldbound.inverse.normal_equations import compute_energy
from fieldbound.inverse.operator import LinearOperator, TensorMap


class Misfit:
    """|A x - y|^2 as a function of x.

    Args:
        operator: A.
        measurements: y.
        center: An image near the arguments. The quadratic is expanded about it, so that its terms
            do not cancel in float32.
        apply_normal: The function for A^H A, by default the operator's own.
    """

    def __init__(
        self,
        operator: LinearOperator,
        measurements: Tensor,
        center: Tensor,
        apply_normal: TensorMap | None = None,
    ) -> None:
        residual = operator(center) - measurements * operator.mask.to(center.device)
        self.center, self.center_gradient = center, operator.adjoint(residual)
        self.center_misfit = compute_energy(residual)
        self.apply_normal = apply_normal or operator.build_normal_operator()

    def _compute_normal_product(self, offsets: Tensor) -> Tensor:
        return self.apply_normal(offsets)

    def __call__(self, images: Tensor) -> Tensor:
        """Return the differentiable misfits. `apply_normal` decides if a batch is accepted."""
        offsets = images - self.center
        normal = self._compute_normal_product(offsets.detach())
        # A^H A is self-adjoint, so this has the value and the gradient of d^H A^H A d.
        quadratic = (2 * offsets - offsets.detach()).conj() * normal
        terms = quadratic + 2 * offsets.conj() * self.center_gradient
        return terms.real.flatten(-self.center.ndim).sum(-1) + self.center_misfit
