import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers import hostlist, slurm
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.marker import Marker
from tests.support.node import stops


def parse(state, reason="old [root@2026-01-02T03:04:05]", jobs=""):
    return slurm.parse(f"NodeName=a\n   State={state} Weight=1\n   NextState=RESUME\n   Reason={reason}\n", jobs)


@pytest.mark.parametrize(
    ("state", "fenced", "busy", "responding", "obstacle"),
    [
        ("IDLE", False, False, True, None),
        ("MIXED+DRAIN", True, True, True, None),
        ("IDLE+COMPLETING+DRAIN", True, True, True, None),
        ("DOWN*", True, False, False, None),
        ("DOWN+DRAIN+INVALID_REG", True, False, False, None),
        ("IDLE+CLOUD+RESERVED+PLANNED", False, False, True, None),
        ("REBOOT*+DRAIN", True, False, False, "REBOOT"),
        ("IDLE+DRAIN+REBOOT_REQUESTED", True, False, True, "REBOOT_REQUESTED"),
        ("IDLE~", False, False, True, "POWERED_DOWN"),
        ("IDLE+MAINTENANCE+RESERVED", False, False, True, "MAINTENANCE"),
        ("IDLE+SOMETHING_NEW", False, False, True, "SOMETHING_NEW"),
    ],
)
def test_base_state_suffix_and_flags(state, fenced, busy, responding, obstacle):
    read = parse(state)
    assert (read.fenced, bool(read.work), read.responding, read.obstacle) == (fenced, busy, responding, obstacle)
    assert read.reason == ("old" if fenced else "")


def test_a_reason_may_look_like_other_fields():
    read = parse("IDLE+DRAIN", "State=IDLE [see ticket] [a.b@example.org@2026-01-02T03:04:05]")
    assert (read.fenced, read.reason) == (True, "State=IDLE [see ticket]")


def test_suspended_and_unknown_job_states_are_work():
    jobs = "SUSPENDED|1|u|1|a|N/A|9\nCOMPLETED|2|u|1|a|N/A|9\nNEW_STATE|3|u|2|a,b|N/A|9\nPENDING|4|u|1||N/A|9\n"
    assert [job.label for job in parse("IDLE", jobs=jobs).work] == [
        "job 1 (u, this node only)",
        "job 3 (u, 2 nodes: a,b)",
    ]


@pytest.mark.parametrize(
    ("per_node", "gpus"),
    [
        ("gres/gpu:8", 32),
        ("gres:gpu:h100:2", 8),
        ("gpu:1", 4),
        ("gres/gpu", 4),
        ("gres/gpu:a100=2,gres/nic:1", 8),
        ("N/A", None),
    ],
)
def test_a_jobs_size_in_gpus(per_node, gpus):
    assert parse("MIXED", jobs=f"RUNNING|7_1|ana|4|n[1-4]|{per_node}|8\n").work[0].gpus == gpus


def test_a_hostlist_is_expanded():
    assert list(hostlist.expand("a,r[1-2]-n[09-10,3],b")) == [
        *("a", "r1-n09", "r1-n10", "r1-n3", "r2-n09", "r2-n10", "r2-n3", "b")
    ]


def test_output_without_a_state_is_not_an_idle_node():
    with stops(Reason.SCHEDULER_UNAVAILABLE):
        slurm.parse("Node a not found\n", "")


@pytest.mark.parametrize("name", ["ALL", "gpu[1-9]", "a,b", "-a", "", "a b"])
def test_a_name_for_several_nodes_is_refused(name):
    with stops(Reason.BAD_SETTING):
        slurm.Slurm(name, 1)


@given(st.text(), st.text() | st.just("x ; down since @5"), st.sampled_from([0, 1798378242]))
def test_a_marker_is_known_again_whatever_it_quotes(why, was, down_since):
    written = str(Marker("7-ab", "0a1b", "repairing", f"Xid {why}", was, down_since))
    read = Marker.parse(parse("IDLE+DRAIN", f"{written} [root@2026-01-02T03:04:05]").reason)
    assert (read.incident, read.run, read.stage, read.down_since) == ("7-ab", "0a1b", "repairing", down_since)
    assert Marker.parse(f"{written} DO NOT RESUME") is Marker.parse(written.replace("Xid", "mine")) is None
