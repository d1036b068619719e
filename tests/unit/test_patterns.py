from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Ecc, Gpu, Holder, Snapshot

HOUR, JOB = 3600, Holder(50, "python", 1000, None, [0, 1, 2, 3])
BUSY = {"temperature": 55, "utilisation": 99, "memory_in_use": 80, "ecc_volatile": Ecc(), "nvlink_errors": 0}
RISING = {"ecc_volatile": Ecc(5000)}


def node(first, hours=2, peers=None, holders=(JOB,)):
    gpus = [Gpu(f"0000:0{at}:00", f"GPU-{at}", at, at, "H100", **BUSY | (peers or {})) for at in range(4)]
    return Snapshot("boot", uptime=hours * HOUR, gpus=[replace(gpus[0], **first), *gpus[1:]], holders=list(holders))


def rules(snapshot, *earlier):
    memory = NodeHistory()
    for look in earlier:
        memory.take_readings(look, look.holders, 50)
    return sorted({finding.rule for finding in diagnose(snapshot, memory, Settings()).findings})


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ({}, []),
        ({"temperature": 88, **RISING}, ["memory_stack"]),
        ({"memory_temperature": 96, "fan": 100, **RISING}, ["memory_stack"]),
        ({"temperature": 88, "fan": 95}, ["cooling"]),
        ({"thermal_margin": 0, "clock_events": ["sw_thermal_slowdown"]}, ["cooling"]),
        ({"temperature": 78, "fan": 95}, ["cooling"]),
        ({"temperature": 88}, ["hot"]),
        ({"fan": 100}, []),
        ({"nvlink_errors": 900, **RISING}, ["memory_subsystem"]),
        ({"temperature": 88, "nvlink_errors": 900, **RISING}, ["hot", "memory_subsystem"]),
        (RISING, ["ecc_rate"]),
        ({"ecc_volatile": Ecc(30)}, []),
        ({"nvlink_errors": 900}, ["nvlink_errors"]),
        ({"pcie_replays": 9000}, ["pcie_replays"]),
        ({"utilisation": 0}, ["software_stall"]),
        ({"utilisation": 0, "memory_in_use": 0}, []),
        ({"utilisation": 0, "remap_pending": True}, ["remap_pending"]),
        ({"utilisation": 0, **RISING}, ["ecc_rate"]),
    ],
)
def test_one_gpu_against_busy_peers(first, expected):
    assert rules(node(first)) == expected


def test_a_busy_gpu_is_not_hot_beside_idle_peers():
    assert (
        rules(node({"temperature": 78, "utilisation": 99}, peers={"temperature": 30, "utilisation": 0}, holders=()))
        == []
    )


def test_link_errors_that_every_gpu_has_are_the_platforms():
    assert rules(node({}, peers={"nvlink_errors": 900, "pcie_replays": 9000})) == []


def test_an_idle_gpu_among_several_users_has_stalled_only_if_it_was_busy_before():
    shared = (JOB, Holder(60, "jupyter", 1001, None, [0]))
    idle = node({"utilisation": 0}, holders=shared)
    assert (rules(idle), rules(idle, node({}, holders=shared))) == ([], ["software_stall"])


def test_errors_are_judged_by_their_rise_and_not_by_their_sum():
    def at(hours, errors):
        return node({"ecc_volatile": Ecc(errors)}, hours)

    assert rules(at(900, 5000)) == []
    assert rules(at(900.1, 5500), at(900, 5000)) == ["ecc_rate"]
    assert rules(at(900.01, 5009), at(900, 5000)) == []
    assert rules(at(2.1, 5000), at(2, 5000)) == ["ecc_rate"]
    assert rules(at(4, 5000), at(2, 5000)) == []
    assert rules(at(900.5, 400), at(900, 5000)) == ["ecc_rate"]


@pytest.mark.parametrize(
    ("counts", "expected"), [((5, 11, 12), ["ecc_creeping"]), ((5, 11, 11), []), ((5, 5, 11), []), ((5, 11), [])]
)
def test_a_few_errors_matter_only_if_they_keep_coming(counts, expected):
    *earlier, now = (node({"ecc_volatile": Ecc(count)}, 900 + hour) for hour, count in enumerate(counts))
    assert rules(now, *earlier) == expected
