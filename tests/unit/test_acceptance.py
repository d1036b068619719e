"""A burn-in's admission, its reading of nccl-tests, its comparison of nodes and its reports."""

import json
import time
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.action import acceptance
from ansible_collections.gpu.runbooks.plugins.filter.fleet import burn_in_turns
from ansible_collections.gpu.runbooks.plugins.module_utils.base.host import Command
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import stress
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.named import fire
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import GpuUnderLoad, Nccl, NcclStatus, Soak
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Arrival, Outcome, Run, Step
from ansible_collections.gpu.runbooks.plugins.plugin_utils import burn_in, sweep

FAULTY = Diagnosis.of([fire("load_failed", "GPU 0", "0000:18:00")])
STATES = {
    "serving": {},
    "accepted": {"arrival": Arrival([], 1, 1, accepted_at=2)},
    "new": {"fenced_by_other": True, "fence_reason": "Burn-in of rack 12"},
    "drained": {"fenced_by_other": True, "fence_reason": "new fan"},
    "rejected": {"fenced": True, "fence_reason": str(Marker("1", "a", "burning-in", "burn_in"))},
    "quarantined": {"fenced": True, "fence_reason": str(Marker("1", "a", "quarantined", "burn_in"))},
    "faulty": {"arrival": Arrival([], 1, 1, accepted_at=2), "diagnosis": FAULTY},
    "held": {"fenced": True, "fence_reason": str(Marker("1", "a", "held", "x")), "diagnosis": FAULTY},
    **{
        stage: {"fenced": True, "fence_reason": str(Marker("1", "a", stage, "x"))}
        for stage in ("found", "repairing", "restarting", "maintaining")
    },
    "unasked": {"scheduler_read": False},
}
TOO_MANY, FOREIGN = Reason.TOO_MANY_NODES, Reason.FOREIGN_FENCE


def outcome(node, reason=Reason.DIAGNOSED, message="", **run):
    run = {"diagnosis": Diagnosis.of([]), "scheduler_read": True, **run}
    return Outcome(node, reason.status, reason, message, Run("burn_in", "0a1b", **run))


@pytest.mark.parametrize(
    ("states", "options", "expected"),
    [
        ("new new rejected serving", {}, [None] * 4),
        ("drained drained quarantined", {"take_over": True}, [None] * 3),
        ("new drained unasked", {}, [None, FOREIGN, Reason.SCHEDULER_UNAVAILABLE]),
        ("accepted accepted rejected", {}, [Reason.NO_FAULT, Reason.NO_FAULT, None]),
        ("found repairing restarting maintaining", {}, [FOREIGN] * 4),
        ("repairing maintaining", {"take_over": True}, [None] * 2),
        ("faulty held", {}, [Reason.OTHER_FAULT, None]),
        ("faulty", {"force": True}, [None]),
        ("accepted", {"force": True}, [None]),
        ("accepted accepted", {"force": True}, [TOO_MANY] * 2),
        ("drained serving serving", {"take_over": True}, [TOO_MANY] * 3),
        ("quarantined quarantined", {}, [TOO_MANY] * 2),
        ("new new new new new", {}, [TOO_MANY] * 5),
    ],
)
def test_a_rack_is_admitted_and_a_fleet_is_not(states, options, expected):
    looks = [outcome(f"gpu{number}", **STATES[state]) for number, state in enumerate(states.split())]
    refused = burn_in.refusals([burn_in.Applicant(it, adopt=["burn-in*"], **options) for it in looks], 4, 1)
    assert [refused[it.node].reason if it.node in refused else None for it in looks] == expected


def test_patterns_given_as_text_hand_over_only_what_they_match():
    looks = [outcome(state, **STATES[state]).to_dict() for state in ("new", "drained")]
    turns = burn_in_turns([{"inspected": it, "adopt": "vendor*,burn-in*"} for it in looks], 4, 1, 5, 60)
    assert [(it["adopt"], it["refusal"].get("stop_reason")) for it in turns.values()] == [
        (["Burn-in of rack 12"], None),
        ([], "foreign_fence"),
    ]


def test_a_lease_outlasts_the_turns_of_the_other_nodes():
    assert [sweep.longest_wait(nodes, 5, 7200) for nodes in (1, 5, 6)] == [0, 7200, 14400]


def ending(wrong, speed):
    """As the last two calls of printf in nccl-tests have it, after a row that NCCL's log has cut in two."""
    row = "  1073741824     268435456     float     sum      -1gpu01:7:7 [0] NCCL INFO Channel 00\n  4012.1  267.63\n"
    return (
        f"{row}# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}\n# Avg bus bandwidth    : {speed} \n#\n"
    )


@pytest.mark.parametrize(
    ("status", "output", "expected", "saying"),
    [
        (0, ending(0, "468.352"), NcclStatus.PASSED, "468 GB/s"),
        (0, ending(0, "12"), NcclStatus.PASSED, "12 GB/s"),
        (1, ending(2, "468.352"), NcclStatus.FAILED, "wrong values"),
        (0, ending(2, "468.352"), NcclStatus.FAILED, "wrong values"),
        (-11, ending(0, "468.352"), NcclStatus.FAILED, "exited -11"),
        (2, "gpu01: Test CUDA failure common.cu:9 'ECC'\n .. gpu01 pid 7: Test failure", NcclStatus.FAILED, "'ECC'"),
        (None, "# Using devices\n", NcclStatus.FAILED, "timed out"),
        (0, ending(0, "-nan"), NcclStatus.UNUSABLE, "without a result"),
        (0, ending(0, "0"), NcclStatus.UNUSABLE, "without a result"),
        (0, "", NcclStatus.UNUSABLE, "without a result"),
    ],
)
def test_only_a_whole_nccl_run_without_a_wrong_value_passes(status, output, expected, saying):
    result = stress.judge_nccl(Command(["all_reduce_perf"], status, output))
    assert (result.status, saying in result.detail) == (expected, True), result.detail


def soak(bus_speed=450, **gpu):
    first = GpuUnderLoad("0000:18:00", 0, "GPU-1", "H100", power_limit_watts=700.0, memory_speed=2800, sm_clock=1980)
    return Soak(60, 2, [replace(first, **gpu)] * 2, Nccl(NcclStatus.PASSED, "no wrong value", bus_speed))


def compare(folder, own, **peers):
    options = {"node": "own", "peers": {node: it.to_dict() for node, it in peers.items()}, "peer_percent": 10}
    return acceptance.compare(Run("burn_in", soak=own), folder, options)


def report(folder, node, measured, reason=Reason.ACCEPTED, **run):
    ended = outcome(node, reason, soak=measured, validated=reason is Reason.ACCEPTED, **run)
    return acceptance.report(ended.to_dict(), folder)["report"]


@pytest.mark.parametrize(
    ("own", "peer", "saying"),
    [
        (soak(410, memory_speed=2600), soak(), None),
        (soak(400), soak(), "NCCL bus bandwidth 400 GB/s, peers 450"),
        (soak(sm_clock=1700), soak(None), "clock 1700 MHz, peers 1980"),
        (soak(200, name="A100"), soak(), None),
        (soak(sm_clock=1400, power_limit_watts=400.0), soak(), None),
    ],
)
def test_a_node_is_held_against_like_nodes_only(tmp_path, own, peer, saying):
    result = compare(tmp_path, own, own_twin=peer)
    assert (result.get("stop_reason"), (saying or "") in result.get("msg", "")) == (saying and "test_failed", True)


def test_of_earlier_reports_only_other_nodes_readable_acceptances_count(tmp_path):
    report(tmp_path, "own", soak(900))
    report(tmp_path, "rejected", soak(900), Reason.TEST_FAILED)
    newer = report(tmp_path, "newer", soak(900))
    next(tmp_path.glob("newer/*.json")).write_text(json.dumps({**newer, "format": 2}))
    (tmp_path / "own/cut.json").write_text('{"node": ')
    steps = compare(tmp_path, soak())["ansible_facts"]["gpu_runbook"]["steps"]
    assert ["left out 2 reports" in steps[0]["summary"], "no comparable node" in steps[1]["summary"]] == [True, True]
    report(tmp_path, "accepted", soak(900))
    assert "450 GB/s, peers 900" in compare(tmp_path, soak())["msg"]


def test_a_report_has_the_time_to_service_only_for_a_released_node(tmp_path):
    arrival = Arrival([], time.time() - 90_000, 2)
    released = report(tmp_path, "a", soak(), arrival=arrival, steps=[Step("release", "idle")])
    assert (released["format"], released["verdict"], released["seconds_to_service"] // 600) == (1, "accepted", 150)
    assert "in service: 1 day, 1:0" in next(tmp_path.glob("a/*.md")).read_text()
    stopped = report(tmp_path, "b", None, Reason.STOP_SWITCH, arrival=arrival)
    assert (stopped["verdict"], stopped["seconds_to_service"]) == ("incomplete", None)


def test_a_nodes_own_text_stays_text_in_the_report(tmp_path):
    report(tmp_path / "reports", "rack/a", soak(name="H100 | <b>\n# x"))
    (page,) = tmp_path.glob("reports/*/*.md")
    assert r"| H100 \| \<b\> \# x |" in page.read_text()
