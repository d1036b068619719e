"""A busy GPU that is slower or hotter than the node's others."""

import pytest


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("busy", []),
        ("slow_clock", ["slow_clock"]),
        ("hot_gpu", ["hot"]),
    ],
)
def test_the_node_confirms_what_the_alerts_see_in_one_gpu(node, fault, expected):
    node.inject(fault)
    assert node.fired_rules() == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"heat_at_work": 75}, ["hotter_than_peers"]),
        ({"link_width": 8}, ["pcie_narrow"]),
        ({"clock_at_work": 1275, "power_limit": 490}, []),
        ({"clock_at_work": 1275, "utilisation": 30}, []),
    ],
)
def test_a_busy_gpu_is_compared_with_its_peers_unless_it_is_capped(node, change, expected):
    node.inject("busy")
    with node.change() as machine:
        vars(machine.gpus[3]).update(change)
    assert node.fired_rules() == expected
