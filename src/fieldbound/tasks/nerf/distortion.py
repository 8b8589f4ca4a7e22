"""Brown-Conrady lens distortion, in normalized image coordinates.

The last axis of `coefficients` is (k1, k2, k3, p1, p2), optionally followed by k4. As in
nerfstudio, the radial factor is 1 + k1 r^2 + k2 r^4 + k3 r^6 + k4 r^8.
"""

from functools import lru_cache

import numpy as np

from fieldbound.errors import InputError

FIXED_POINT_ITERATIONS, MAX_NEWTON_ITERATIONS = 8, 60
#: The largest accepted residual: 0.002 pixels at a focal length of 1,000 pixels.
TOLERANCE = 2e-6
#: The tangent of 89.4 degrees.
RADIUS_LIMIT = 100.0


def _unpack_coefficients(coefficients: np.ndarray) -> tuple[np.ndarray, ...]:
    k1, k2, k3, p1, p2, *higher_orders = coefficients.T
    k4 = higher_orders[0] if higher_orders else np.zeros_like(k1)
    return k1, k2, k3, k4, p1, p2


def distort_points(
    x: np.ndarray, y: np.ndarray, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply distortion to (n,) coordinates. `coefficients` is one row, or one for each point."""
    k1, k2, k3, k4, p1, p2 = _unpack_coefficients(coefficients)
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
    return (
        x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    )


@lru_cache(maxsize=4096)
def compute_max_radius(coefficients: tuple[float, ...]) -> float:
    """Return the undistorted radius up to which the distortion is monotonic in every direction."""
    k1, k2, k3, k4, p1, p2 = _unpack_coefficients(np.array(coefficients))
    roots = np.roots([9 * k4, 0, 7 * k3, 0, 5 * k2, 0, 3 * k1, -6 * np.hypot(p1, p2), 1])
    return float(roots.real[np.isreal(roots) & (roots.real > 0)].min(initial=RADIUS_LIMIT))


def _undistort_by_newton(
    target_x: np.ndarray, target_y: np.ndarray, coefficients: np.ndarray, max_radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve by Newton's method in float64, with every iterate inside `max_radii`."""
    k1, k2, k3, k4, p1, p2 = _unpack_coefficients(coefficients)
    x, y = np.zeros(len(target_x)), np.zeros(len(target_y))
    for _ in range(MAX_NEWTON_ITERATIONS):
        distorted_x, distorted_y = distort_points(x, y, coefficients)
        residual_x, residual_y = target_x - distorted_x, target_y - distorted_y
        converged = np.hypot(residual_x, residual_y) < TOLERANCE
        if converged.all():
            return x, y
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
        slope = 2 * (k1 + r2 * (2 * k2 + r2 * (3 * k3 + r2 * 4 * k4)))
        jacobian_xx = radial + slope * x * x + 2 * p1 * y + 6 * p2 * x
        jacobian_yy = radial + slope * y * y + 2 * p2 * x + 6 * p1 * y
        jacobian_xy = slope * x * y + 2 * p1 * x + 2 * p2 * y
        determinant = jacobian_xx * jacobian_yy - jacobian_xy**2
        step_x = (jacobian_yy * residual_x - jacobian_xy * residual_y) / determinant
        step_y = (jacobian_xx * residual_y - jacobian_xy * residual_x) / determinant
        # The Jacobian is singular at the maximum radius, so a step covers at most half the gap.
        max_step = (max_radii - np.sqrt(r2)) / 2
        damping = np.fmin(1, max_step / np.hypot(step_x, step_y))
        x, y = x + damping * step_x, y + damping * step_y
    values = _unpack_coefficients(coefficients[converged.argmin()])
    names = ("k1", "k2", "k3", "k4", "p1", "p2")
    listed = ", ".join(
        f"{name}={value:.4g}" for name, value in zip(names, values, strict=True) if value
    )
    raise InputError(
        f"the lens distortion ({listed}) must be invertible over the whole image; "
        "undistort or crop the images first"
    )


def undistort_points(
    target_x: np.ndarray, target_y: np.ndarray, coefficients: np.ndarray, max_radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Invert `distort_points`.

    Fixed-point iteration is cheap and converges for mild distortion. Newton's method solves the
    points where it does not converge.

    Args:
        target_x: (n,) distorted x coordinates.
        target_y: (n,) distorted y coordinates.
        coefficients: One row for each point.
        max_radii: (n,) results of `compute_max_radius` for those rows.

    Raises:
        InputError: A point has no preimage within its maximum radius.
    """
    x, y = target_x, target_y
    with np.errstate(all="ignore"):  # A diverging iteration overflows, and fails the tolerance.
        for _ in range(FIXED_POINT_ITERATIONS):
            distorted_x, distorted_y = distort_points(x, y, coefficients)
            x, y = x + target_x - distorted_x, y + target_y - distorted_y
        distorted_x, distorted_y = distort_points(x, y, coefficients)
        converged = np.hypot(target_x - distorted_x, target_y - distorted_y) < TOLERANCE
        remaining = ~(converged & (np.hypot(x, y) < max_radii))
        x[remaining], y[remaining] = _undistort_by_newton(
            target_x[remaining], target_y[remaining], coefficients[remaining], max_radii[remaining]
        )
    return x, y
