"""What a job has written, weighed against its nodes' own evidence."""

import io
import os
import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs import gather, pairs
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.culprit import NO_ANSWER, Findings
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.gather import Files
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.timeline import Event, NodeEvidence, on_our_clock
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import JobRun, Pace, Phase
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Clue
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers import kubernetes_runs

NOW, NODES = 1_800_000_000, ["n1", "n2", "n3", "n4"]
FAILED = JobRun("7", "user1", "FAILED", Phase.FAILED, NODES, 7200, 60)
RUNNING = replace(FAILED, state="RUNNING", phase=Phase.RUNNING, ended_ago=None)
CANCELLED = replace(FAILED, state="CANCELLED", phase=Phase.CANCELLED)
STEPS = "step 1 loss 2.0\nstep 2 loss 1.9\n"
TIMEOUT = "".join(
    f"[rank{it}]: [Rank {it}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)\n"
    for it in range(4)
)
ECC = "[rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
MISSING = "[rank1]: FileNotFoundError: [Errno 2] No such file or directory\n"
OUT_OF_MEMORY = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB.\n"


def faulty(ago=90, hangs_jobs=True):
    return NodeEvidence("faulty", True, [Event("it is broken", ago, True, hangs_jobs)], received_at=NOW)


def report(job, text, quiet_for=1, **nodes):
    output = Output()
    output.add(io.StringIO(text))
    evidence = {name: nodes.get(name) or NodeEvidence("healthy", received_at=NOW) for name in job.nodes}
    evidence["n1"].files = Files(quiet_for=quiet_for)
    return Findings(job, NOW, evidence, {it: it for it in job.nodes}, output, ranks_per_node=1).report()


CASES = {
    "a fault behind timeouts": (FAILED, TIMEOUT, {"n3": faulty()}, "node", ["n3"], True),
    "a fault with no output": (FAILED, "", {"n3": faulty()}, "node", ["n3"], True),
    "a fault outweighs a printed one": (FAILED, ECC, {"n3": faulty()}, "node", ["n3"], True),
    "a printed fault alone": (FAILED, ECC, {}, "node", [], False),
    "the job's own error beside a fault": (FAILED, OUT_OF_MEMORY, {"n3": faulty()}, "job", [], False),
    "a fault long after the end": (replace(FAILED, ended_ago=900), TIMEOUT, {"n3": faulty(5)}, "unknown", [], False),
    "a fault on most nodes": (FAILED, TIMEOUT, {it: faulty() for it in NODES[1:]}, "unknown", [], False),
    "only SSH is down": (FAILED, TIMEOUT, {"n3": NodeEvidence(NO_ANSWER)}, "unknown", [], False),
    "a dead node": (replace(FAILED, unheard=["n3"]), TIMEOUT, {"n3": NodeEvidence(NO_ANSWER)}, "node", ["n3"], True),
    "cancelled": (CANCELLED, STEPS, {"n3": faulty(hangs_jobs=False)}, "scheduler", [], False),
    "cancelled as it hung": (CANCELLED, STEPS, {"n3": faulty()}, "node", ["n3"], False),
    "still at work on a faulty node": (RUNNING, STEPS, {"n3": faulty()}, "node", ["n3"], False),
    "hung on a faulty node": (RUNNING, STEPS, {"n3": faulty(), "quiet_for": 900}, "node", ["n3"], True),
    "at work after a caught error": (RUNNING, MISSING, {"n3": faulty()}, "node", ["n3"], False),
    "quiet after an error": (RUNNING, TIMEOUT, {"n3": faulty(), "quiet_for": 90}, "node", ["n3"], True),
    "quiet beside a lost drive": (RUNNING, STEPS, {"n3": faulty(90, False), "quiet_for": 900}, "unknown", [], False),
    "a missing file on the faulty node": (FAILED, MISSING, {"n2": faulty(hangs_jobs=False)}, "node", ["n2"], True),
    "a missing file elsewhere": (FAILED, MISSING, {"n3": faulty()}, "job", [], False),
    "a missing file everywhere": (FAILED, MISSING + MISSING.replace("1", "2"), {"n2": faulty()}, "job", [], False),
    "only quiet": (RUNNING, STEPS, {"quiet_for": 900}, "unknown", [], False),
    "at work beside a worn drive": (RUNNING, STEPS, {"n3": faulty(hangs_jobs=False)}, "unknown", [], False),
}


@pytest.mark.parametrize(("job", "text", "nodes", "blame", "confirmed", "requeues"), CASES.values(), ids=CASES)
def test_only_a_nodes_own_evidence_confirms_it(job, text, nodes, blame, confirmed, requeues):
    found = report(job, text, **nodes)
    assert (found.verdict.blame.value, found.confirmed, found.calls_for_requeue) == (blame, confirmed, requeues)
    assert found.faulty == [it for it in NODES if it in job.unheard or (it in nodes and nodes[it].needs_repair)]


def test_a_nodes_time_zone_and_clock_error_are_taken_out():
    nodes = {"n1": NodeEvidence("healthy", local_time=NOW + 9 * 3600 + 40, received_at=NOW)}
    clues = [Clue("n1", "", "output", at=NOW + 9 * 3600 + 30), Clue("n1", "", "flight recorder", at=NOW + 30)]
    assert [it.at for it in on_our_clock(clues, nodes)] == [NOW - 10] * 2


@pytest.mark.parametrize(
    ("odd", "blamed", "slow_parts"),
    [
        ({"speed": 1300}, ["n2"], {"n2": "gpu<1536"}),
        ({"speed": 1750}, [], {}),
        ({"speed": 1300, "watts": 700}, [], {}),
        ({"speed": 1300, "model": "A100"}, [], {}),
        ({"speed": 1300, "is_capped": True}, ["n2"], {}),
    ],
    ids=["slow", "within the spread", "harder at work", "another model", "capped on purpose"],
)
@pytest.mark.parametrize("text", [STEPS, MISSING], ids=["steps", "a caught error"])
def test_a_slow_gpu_and_its_look_alikes(odd, blamed, slow_parts, text):
    usual = Pace("", "gpu", "H100", 1920, watts=500)
    paces = dict.fromkeys(NODES, usual) | {"n2": replace(usual, **odd)}
    found = report(RUNNING, text, **{name: NodeEvidence("healthy", paces=[it]) for name, it in paces.items()})
    assert (found.verdict.nodes, found.slow_parts, found.calls_for_requeue) == (blamed, slow_parts, False)


@given(st.integers(2, 8), st.sets(st.integers(0, 7), max_size=3), st.sampled_from([0, 100]))
def test_pairs_never_name_a_good_node_and_two_rounds_find_one_bad_among_four(count, bad, speed):
    nodes, results, rounds = [f"n{it}" for it in range(count)], [], []
    weak = {f"n{it}" for it in bad} & set(nodes)
    for _ in range(3):
        for pair in pairs.next_round(nodes, results).items():
            results.append(pairs.PairResult(*pair, {"mlx5_0/1": 390 if weak.isdisjoint(pair) else speed}))
        rounds.append(set(pairs.culprits(results)))
    assert rounds[-1] <= weak
    assert count > 2 or not pairs.cleared(results)
    if len(weak) == 1 and count > 2:
        assert rounds[2 if count % 2 else 1] == weak


@pytest.mark.parametrize(
    ("job_id", "read"),
    [
        ("100", ["100/rank-3.log", "train_100.log", "x-100_1.log", "x-100_2.log"]),
        ("100_2", ["100/rank-3.log", "train_100.log", "x-100_2.log"]),
    ],
)
def test_no_file_of_another_job_or_task_is_read(tmp_path, job_id, read):
    (tmp_path / "work/100").mkdir(parents=True)
    for name in ("100/rank-3.log", "train_100.log", "x-100_1.log", "x-100_2.log", "slurm-1100.out", "slurm-1001.out"):
        (tmp_path / "work" / name).write_text(STEPS)
    job = replace(RUNNING, id=job_id, number="100", uid=os.getuid(), work_dir=f"{tmp_path}/work")
    (found,) = gather.start(gather.Search(job, ["%w/*%j*", "%w/*%j*/*"], [], reads_shared=True), 20).report().items
    assert sorted(it.name.partition("work/")[2] for it in found.output.logs.values()) == read


def pod(index, node, age, phase="Running", **status):
    labels = {"job-name": "train"} | ({} if index is None else {"batch.kubernetes.io/job-completion-index": str(index)})
    metadata = {"name": f"on-{node}", "creationTimestamp": stamp(age), "labels": labels}
    metadata["uid"] = metadata["name"]
    spec = {"nodeName": node, "containers": [{"name": "train"}]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase, "containerStatuses": [status]}}


def stamp(ago):
    return time.strftime("%FT%TZ", time.gmtime(NOW - ago))


def ended(ago):
    return {"terminated": {"exitCode": 1, "finishedAt": stamp(ago)}}


@pytest.mark.parametrize(
    ("pods", "phase", "nodes", "has_later_run"),
    [
        ([pod(1, "n2", 9000, "Failed", state=ended(8000)), pod(1, "n3", 7990)], "running", ["n1", "n3"], False),
        ([pod(None, "n2", 9000, "Failed", state=ended(8000)), pod(None, "n3", 7990)], "running", ["n1", "n3"], False),
        ([pod(1, "n2", 9000, "Failed", state=ended(30)), pod(1, "n3", 30)], "failed", ["n1", "n2"], True),
        ([pod(1, "n2", 9000, state={"waiting": {}}, lastState=ended(30))], "failed", ["n1", "n2"], False),
    ],
    ids=["replaced long ago", "the same with no index", "just replaced", "in a crash loop"],
)
def test_a_kubernetes_jobs_run_is_its_recent_failure_or_else_its_pods_now(
    monkeypatch, pods, phase, nodes, has_later_run
):
    listed = {"pods": [pod(0, "n1", 9000), *pods], "nodes": []}
    monkeypatch.setattr(kubernetes_runs.kubectl, "get", lambda _, kind, *__: {"items": listed[kind]})
    monkeypatch.setattr(kubernetes_runs.time, "time", lambda: NOW)
    run, _ = kubernetes_runs.find("team/train", 1)
    assert (run.phase.value, sorted(run.nodes), run.has_later_run, run.why_lost) == (phase, nodes, has_later_run, "")
