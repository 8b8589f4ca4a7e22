import pytest
import torch

from fieldbound.inverse.differences import FiniteDifferences
from fieldbound.inverse.normal_equations import NormalEquations, NormalOperator
from fieldbound.inverse.operators.cartesian import CartesianSense
from fieldbound.inverse.stencil import Stencil

# The image's shape, and the filtered axes.
CASES = [
    ((35,), (-1,)),
    ((12, 9), (-2, -1)),
    ((3, 4), (-2, -1)),
    ((7, 1), (-2, -1)),
    ((2, 3, 8, 9), (-2, -1)),
    ((8, 9, 3), (-3, -2)),
    ((5, 6, 7), (-3, -2, -1)),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize(("shape", "axes"), CASES)
def test_stencil_matches_the_fft(shape, axes, dtype):
    image = torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    transfer = FiniteDifferences([shape[axis] for axis in axes], None, 0.6).gram_transfer
    gains = transfer if axes[-1] == -1 else transfer[..., None]
    expected = torch.fft.ifftn(torch.fft.fftn(image, dim=axes) * gains, dim=axes)
    actual = Stencil(transfer, shape, axes, dtype)(image)
    torch.testing.assert_close(actual.to(expected.dtype), expected, rtol=0, atol=2e-4)


@pytest.mark.parametrize("coil_count", [0, 3])
def test_tracked_normal_product_matches_the_operator(coil_count):
    generator = torch.Generator().manual_seed(0)
    right_side, *maps = torch.randn(1 + coil_count, 12, 10, dtype=torch.cfloat, generator=generator)
    operator = CartesianSense(right_side.real > 0, torch.stack(maps) if maps else None)
    normal = NormalOperator(operator, right_side.device)
    system = NormalEquations(normal, 0.1 * FiniteDifferences((12, 10), None, 0.6).gram_transfer)
    for factor in (1, 2, 3):
        solution = system.solve_system(factor * right_side, 1)
    torch.testing.assert_close(system.compute_normal_product(), normal(solution), rtol=0, atol=1e-4)
