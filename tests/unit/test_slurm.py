import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import holders
from ansible_collections.gpu.runbooks.plugins.module_utils.model import job
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers import slurm, slurm_events
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm_client import Client, Node
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm_jobs import Jobs
from tests.support.node import stops


def parse(state, reason="old [root@2026-01-02T03:04:05]", gres="(null)"):
    return Node(
        f"NodeName=a\n   Gres={gres}\n   State={state} Weight=1\n   NextState=RESUME\n   Reason={reason}\n"
    ).state()


class Answers(Client):
    """By a word of the command."""

    def __init__(self, **answers):
        super().__init__(1)
        self.answers = answers

    def call(self, *argv, harmless=""):
        return next(text for word, text in self.answers.items() if word in argv)


def row(state, job, nodes="a", sluid="", asked="N/A"):
    return f"{state}|{job}|{job}|u|{nodes}|1|1|0|{sluid}|OK||cpu=1|{asked}|N/A|N/A|N/A|\n"


@pytest.mark.parametrize(
    ("state", "fenced", "busy", "responding", "obstacle"),
    [
        ("IDLE", False, False, True, None),
        ("MIXED+DRAIN", True, True, True, None),
        ("IDLE+COMPLETING+DRAIN", True, True, True, None),
        ("DOWN*", True, False, False, None),
        ("DOWN+DRAIN+INVALID_REG", True, False, False, None),
        ("UNKNOWN+DRAIN+INVALID_REG", True, False, False, None),
        ("IDLE+FAIL", True, False, True, "FAIL"),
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
    assert (read.fenced, read.responding, read.obstacle) == (fenced, responding, obstacle)
    assert Node(f" State={state}").is_busy == busy
    assert read.reason == ("old" if fenced else "")


def test_a_reason_may_look_like_other_fields():
    read = parse("IDLE+DRAIN", "State=IDLE [see ticket] [a.b@example.org@2026-01-02T03:04:05]")
    assert (read.fenced, read.reason) == (True, "State=IDLE [see ticket]")


def test_suspended_and_unknown_job_states_are_work():
    rows = row("SUSPENDED", 1) + row("COMPLETED", 2) + row("NEW_STATE", 3, "a,b") + row("PENDING", 4, "")
    assert [job.label for job in Jobs(Answers(squeue=rows), "a").on_node()] == [
        "job 1 (u, this node only)",
        "job 3 (u, 2 nodes: a,b)",
    ]


@pytest.mark.parametrize("folder", ["job_7", "sEKNKTV3WPV500"])
def test_a_process_is_matched_to_its_job_by_number_or_sluid(tmp_path, monkeypatch, folder):
    process = tmp_path / "proc/50"
    (process / "fd").mkdir(parents=True)
    (process / "fd/3").symlink_to("/dev/nvidia0")
    (process / "status").write_text("Name:\tpython\nPPid:\t1\nUid:\t1000\n")
    (process / "cgroup").write_text(f"0::/system.slice/slurmstepd.scope/{folder}/step_batch/user/task_0/job_8\n")
    monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(tmp_path))
    rows = row("RUNNING", 7, sluid="sEKNKTV3WPV500") + row("RUNNING", 8, sluid="sEKNKTV3WPV600")
    keys = [holder.job for holder in holders.scan(2)]
    assert [job.uses(keys, 8) for job in Jobs(Answers(squeue=rows), "a").on_node()] == [True, False]


@pytest.mark.parametrize(
    ("node", "gres", "gpus", "here"),
    [
        ("a", "gpu:h100:2(IDX:0,3)", 18, 2),
        ("b1", "gpu:h100:2(IDX:0,3)", 18, 8),
        ("a", "nic:1(IDX:0),gpu:a:1(IDX:0),gpu:2080:2(IDX:1-2)", 19, 3),
        ("a", "gpu:1g.10gb:8(IDX:0-7)", 24, 0),
        ("a", "shard:8(8/8,0/8)", 16, 0),
    ],
)
def test_a_job_with_unequal_shares_is_judged_by_its_whole_gpus_on_this_node(node, gres, gpus, here):
    shown = f"JobId=7\n   JOB_GRES=x\n     Nodes=a CPU_IDs=0 Mem=1 GRES={gres}\n"
    shown += "     Nodes=b[1-2] CPU_IDs=0 Mem=1 GRES=gpu:8(IDX:0-7)\n   MinCPUsNode=1\n"
    (job,) = Jobs(Answers(squeue=row("RUNNING", 7, "a,b[1-2]", asked="gres/gpu"), job=shown), node).on_node()
    assert (job.gpus, job.gpus_here, job.uses([], 4)) == (gpus, here, here >= 4)


@pytest.mark.parametrize(
    ("state", "gres", "reason", "gpus"),
    [
        ("IDLE", "gpu:8", "", 8),
        ("IDLE", "gpu:h100:4(S:0),gpu:a100:2(S:0,1),shard:h100:64(S:0-1),mps:800", "", 6),
        ("IDLE", "gpu:h100:7(S:0),gpu:nvidia_h100_1g.10gb:7(S:1)", "", 0),
        ("IDLE", "(null)", "x Gres=gpu:8", 0),
        ("IDLE+DRAIN+INVALID_REG", "gpu:h100:7", "gres/gpu count reported lower than configured (7 < 8)", 8),
        ("IDLE+DRAIN+INVALID_REG", "gpu:7", "x ; was: gres/gpu count reported lower than configured (7   8) #0a1b", 8),
        ("IDLE+DRAIN+INVALID_REG", "gpu:h100:7", "new fan", 0),
    ],
)
def test_a_nodes_whole_gpus(state, gres, reason, gpus):
    assert parse(state, reason, gres).gpus == gpus


@pytest.mark.parametrize(
    ("settings", "partition_times", "is_at_risk"),
    [
        ({}, ["GLOBAL"], True),
        ({"SuspendProgram": "(null)"}, ["GLOBAL"], False),
        ({"SuspendTime": "INFINITE"}, ["GLOBAL"], False),
        ({"SuspendTime": "INFINITE"}, ["GLOBAL", "500"], True),
        ({}, ["500", "INFINITE"], False),
        ({"SuspendExcStates": "down,drain"}, ["GLOBAL"], False),
        ({"SuspendExcStates": "DOWN"}, ["GLOBAL"], True),
        ({"SuspendExcNodes": "n[1-4]"}, ["GLOBAL"], False),
        ({"SuspendExcNodes": "n[1-4]:2,n9"}, ["GLOBAL"], True),
        ({"SuspendExcNodes": "m[1-4]:2,n1"}, ["GLOBAL"], False),
        ({"SuspendExcParts": "p0"}, ["GLOBAL"], False),
        ({"SuspendExcParts": "other"}, ["GLOBAL"], True),
    ],
)
def test_whether_power_saving_would_suspend_a_drained_node(settings, partition_times, is_at_risk):
    settings = {"SLURM_VERSION": "24.11.5", "SuspendProgram": "/bin/off", "SuspendTime": "600 sec", **settings}
    partitions = [f"PartitionName=p{n} Nodes=n[1-2] SuspendTime={it}" for n, it in enumerate(partition_times)]
    client = Answers(
        config="".join(f"{name:23} = {value}\n" for name, value in settings.items()),
        partitions="\n".join([*partitions, "PartitionName=other Nodes=n3 SuspendTime=INFINITE"]),
    )
    assert bool(client.power_saving_risk("n1")) == is_at_risk


def ours(was=""):
    return str(Marker("7", "0a1b", "repairing", "Xid 119", was))


@pytest.mark.parametrize(
    ("reasons", "marker", "replaced"),
    [
        ([ours()], ours(), ""),
        (["fan", ours()], ours(), "fan"),
        (["fan", None, ours()], ours(), ""),
        ([ours(), "fan\nand cable"], ours(), "fan\nand cable"),
        ([ours(), f"{ours()} KEEP"], ours(), f"{ours()} KEEP"),
        (["NHC: 'x'", ours("NHC: 'x'")], ours(), ""),
        (["NHC: x", "fan", ours("NHC: x")], ours("NHC: x"), "fan"),
        (["NHC: x", "NHC: x, fan"], ours("NHC: x"), "NHC: x, fan"),
        (["NHC: x", "NHC: x, fan"], ours("NHC: x, fan"), ""),
        (["NHC: x", "NHC: x" + "y" * 200], ours("NHC: x" + "y" * 200), ""),
        (["fan", "cable", "fan"], ours("fan"), ""),
        (["fan", "cable", "fan"], str(Marker("7", "0a1b", "restarting", "down", "fan", 1767323045, is_cut=True)), ""),
        ([ours("fan"), "fan", ours("fan")], ours("fan"), ""),
        (["fan", ours("cable")], ours("cable"), ""),
    ],
)
def test_which_drain_the_events_show_to_have_been_replaced(reasons, marker, replaced):
    """None is a time in service."""
    text = "".join(
        f"2026-01-02T03:04:0{second}|2026-01-02T03:04:0{second + 1}|{reason}\n"
        for second, reason in enumerate(reasons)
        if reason
    )
    assert slurm_events.replaced(slurm_events.parse(text), marker, math.inf) == replaced


@pytest.mark.parametrize(("written_after", "replaced"), [(-60, "fan"), (1, "fan"), (60, "")])
def test_an_edited_reason_has_no_event_so_time_tells_which_drain_was_taken_over(written_after, replaced):
    events = slurm_events.parse("2026-01-02T03:00:00|2026-01-02T03:04:00|NHC: x\n2026-01-02T03:04:00|Unknown|fan\n")
    assert slurm_events.replaced(events, ours("ticket 4711"), events[-1].started_at + written_after) == replaced


def test_a_hostlist_is_expanded():
    assert list(job.expand_hostlist("a,r[1-2]-n[09-10,3],b")) == [
        *("a", "r1-n09", "r1-n10", "r1-n3", "r2-n09", "r2-n10", "r2-n3", "b")
    ]


def test_output_without_a_state_is_not_an_idle_node():
    with stops(Reason.SCHEDULER_UNAVAILABLE):
        Node("Node a not found\n")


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
