import pytest

from tests.cases import CASES
from tests.support import Rig, assert_same_state


@pytest.mark.parametrize("name", CASES)
def test_numba_and_torch_agree_over_whole_iterations(name):
    fused, eager = (Rig(backend=b, device="cpu", **CASES[name]).run(20) for b in ("numba", "torch"))
    assert fused.counters["updates"] > 0 and fused.counters["episodes"] > 0
    assert_same_state(fused, eager, rtol=2e-3, atol=2e-4)
