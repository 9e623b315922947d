"""Priorities decide the order in which operations complete."""

import pytest
from ranks import each_transport
from scenarios import run_scenario


@pytest.mark.no_asan
@pytest.mark.no_tsan
@each_transport
@pytest.mark.parametrize("priority, outcome", [(1, "overtook"), (0, "waited")])
def test_only_an_urgent_tensor_overtakes_one_in_flight(priority, outcome, transport):
    assert run_scenario(3, transport, "overtaking", priority) == [outcome] * 3


@each_transport
@pytest.mark.parametrize("middle", [-2, 3])
def test_operations_that_wait_together_go_in_order_of_priority(middle, transport):
    wanted = "\n".join(str(middle + offset) for offset in (2, 1, 0, -1, -2))
    assert run_scenario(3, transport, "queue_order", middle) == [wanted] * 3
