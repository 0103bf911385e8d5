"""A short run of `make churn`."""

from tests.churn.faults import FAULTS
from tests.churn.run import churn


def test_after_churn_with_every_fault_the_zone_equals_render(lab):
    result = churn(lab, seconds=20, seed=1, rate=2, size=80)
    assert set(result.faults) == {fault.__name__ for fault in FAULTS}
    assert result.writes > result.record_sets > 80
