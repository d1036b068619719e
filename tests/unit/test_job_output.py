"""From a job's output to a verdict. The composed cases are model-labelled; those in tests/data/pytorch are real."""

import io
import itertools
import json
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs import clock, messages, scan
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.placement import node_of_rank
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout

RECORDED = Path(__file__).parents[1] / "data/pytorch"
FOUR = Layout(["n0", "n1", "n2", "n3"], 2)
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
TAKEN = (
    f"{OOM} GPU 0 has a total capacity of 80.00 GiB of which 9.00 MiB is free. Process 7 has 77.00 GiB memory in use."
    " Of the allocated memory 2.10 GiB is allocated by PyTorch, and 30.00 MiB is reserved by PyTorch but unallocated."
)
NO_GPU = "RuntimeError: No CUDA GPUs are available"
LAUNCH = "RuntimeError: CUDA error: unspecified launch failure"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
NVLINK = "RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution"
XID = "[77.1] NVRM: Xid (PCI:0000:18:00): {}, pid=9, name=python, some words"
STEPS = ["0: step 7 loss 2.1", "0: step 8 loss 2.0"]
MORE_STEPS = ["0: step 9 loss 1.9", "0: step 10 loss 1.8"]
ADDRESSES = [f"{n}: n{n}:5:5 [0] NCCL INFO Bootstrap: Using ib0:198.51.100.{n}<0>" for n in range(4)]
OOM_KILL = "2: slurmstepd: error: Detected 1 oom_kill event in StepId=5.0. Some of the step tasks have been OOM Killed."
LEFT = "[W0301 10:00:00.1 ProcessGroupNCCL.cpp:1] Warning: destroy_process_group() was not called before program exit"
NO_CONTAINER = "1: slurmstepd: error: pyxis:     nvidia-container-cli: detection error: nvml error: unknown error"


def said(rank, text):
    return f"{rank // 2}: [rank{rank}]: {text}"


def timeouts(*ranks, call="ALLREDUCE", at="10:10:00"):
    text = f"Watchdog caught collective operation timeout: WorkNCCL(SeqNum=50, OpType={call}, NumelIn=8, NumelOut=8)"
    return [said(rank, f"[E0301 {at}.1 ProcessGroupNCCL.cpp:1] [Rank {rank}] {text}") for rank in ranks]


def counters(enqueued, *ranks, completed=49):
    text = f"Received a dump signal. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}."
    return [said(rank, f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] {text}") for rank in ranks]


def nccl(node, text):
    return f"{node}: n{node}:5:6 [0] transport/net_ib.cc:9 NCCL WARN {text}"


def completion(node, peer, status=12):
    return nccl(node, f"NET/IB: Got completion from peer 198.51.100.{peer}<4> with status={status} opcode=0 len=0")


def port(node, event="port error(10)"):
    return nccl(node, f"NET/IB : mlx5_1:1 Got non-fatal async event: {event}")


def closed(node, peer):
    return nccl(node, f"socketProgress: Connection closed by remote peer n{peer}.example<4>")


def exits(*nodes, how="Exited with exit code 1"):
    return [f"srun: error: n{node}: task {node}: {how}" for node in nodes]


def died(node, status, at="10:00:00"):
    return f"{node}: E0301 {at}.1 7 api.py:8] failed (exitcode: {status}) local_rank: 1 (pid: 9) of binary: python"


def ended(why="", at="10:30:00", what="JOB"):
    return f"slurmstepd: error: *** {what} 5 ON n0 CANCELLED AT 2025-03-01T{at}{why and ' DUE TO '}{why} ***"


def nan(rank, iteration):
    return said(rank, f"RuntimeError: Rank {rank}, node n{rank // 2}, device 0, iteration {iteration}: found NaN in it")


def flat(lines):
    return [lines] if isinstance(lines, str) else [line for it in lines for line in flat(it)]


def judge(lines=(), layout=FOUR, files=None, traces=None, is_by_node=False):
    output = Output()
    for name, text in (files or {"job.out": lines}).items():
        output.add(io.StringIO("\n".join(flat(text))), name, name if is_by_node else None)
    return locate(layout, Output.from_dict(json.loads(json.dumps(output.to_dict()))), traces or Traces())


def outcome(found):
    return " ".join([found.blame.value, found.cause, *found.nodes])


EVERYONE = timeouts(*range(8))
HUNG = [EVERYONE, exits(0, 1, 2, 3)]
TRIED = [completion(0, 2), completion(1, 2), completion(3, 2)]
TIMED_STEP = "0: [2025-03-01 {}] iteration {}/ 900 | lm loss: 2.0 | number of nan iterations: 0 |"
# fmt: off
CASES = {
    "node gpu_ecc n2": [
        [said(5, ECC), HUNG],
        [said(5, LAUNCH), said(5, ECC), HUNG],
        [said(0, NVLINK), said(5, ECC), HUNG],
        [said(5, ECC), ended("TIME LIMIT")],
        [said(5, ECC), said(5, LEFT), timeouts(0)],
        [said(5, ECC), "0: step 9 loss 1.9", HUNG],
        [said(1, OOM), died(0, 1), MORE_STEPS, said(5, ECC)],
        [said(1, ECC), died(0, 1), ADDRESSES, said(5, ECC)],
        [ended("PREEMPTION", at="08:10:00"), exits(0), said(5, ECC), died(2, 1)],
        ["1: Exception ignored in: <function __del__>", "1: AttributeError: gone", said(5, ECC)],
        [f"\x1b[31m2: \x1b[0m[rank5]: {ECC}\r"],
        [f"2:  10%|#  | 1/10 [00:01]\r 20%|## | 2/10 [00:02][rank5]: {ECC}"],
        ["\0" * 600_000 + said(5, ECC)],
        ["x" * 1_200_000, said(5, ECC) + "y" * 1_200_000],
        [f"n2: {ECC}"], [f"[1,5]<stderr>:{ECC}"], [f"2: [default1]:{ECC}"], [f" 5: {ECC}"],
        [ECC, exits(2), timeouts(0), exits(0)], [ECC, timeouts(0, 1, 2, 3, 6, 7), exits(0)],
        ["2: Root Cause (first observed failure):", "2:   host      : n2.example", "2:   rank      : 5 (local_rank: 1)",
         "2:   exitcode  : 1 (pid: 3)", f"2:   {ECC}"],
    ],
    "node gpu_ecc": [[ECC, exits(2, 0)], [f"2: {ECC}"]],
    "node gpu_lost n1": [["1: Unable to determine the device handle for GPU0: 0000:18:00.0: Unknown Error", HUNG],
                         [nccl(1, "nvmlDeviceGetHandleByIndex(5) failed: Unknown Error"), HUNG]],
    "node gpu_xid n2": [[said(5, ILLEGAL), HUNG, f"2: {XID.format(79)}"], [f"n2 kernel: {XID.format(119)}", HUNG]],
    "node nvlink_error n3": [[said(6, NVLINK), said(7, NVLINK), HUNG]],
    "node gpu_launch_failure n1": [[said(3, LAUNCH), HUNG]],
    "node no_gpu n1": [[said(2, NO_GPU), exits(1), ADDRESSES[2:], timeouts(0)],
                       [said(3, "RuntimeError: CUDA error: invalid device ordinal")], [NO_CONTAINER, exits(1, 0)]],
    "node gpu_wrong_result n1": [[nan(3, 9), exits(1), MORE_STEPS, nan(3, 11)], [nan(3, 9), exits(1), nan(3, 11)]],
    "node node_failure n3": [[completion(0, 1), ended("NODE FAILURE"), "srun: error: Node failure on n3"],
                             [ended("NODE FAILURE"), exits(0, 1, 2)]],
    "node node_failure n1 n2": [["srun: error: Node failure on n[1-2]"]],
    "node launch_failed n1": [["srun: error: Task launch for StepId=5.0 failed on node n1: Connection refused"],
                              ["n1: ssh: connect to host n1 port 22: No route to host"]],
    "node ib_port_error n2": [[port(2), completion(0, 2), completion(2, 0)], [port(2), HUNG], [port(2)],
                              [port(2), port(2, "port active(9)"), completion(0, 2)]],
    "node ib_local_error n1": [[completion(1, 0, status=4), completion(1, 0, status=5), completion(0, 1)]],
    "node node_unreachable n2": [
        TRIED, [TRIED[:2], completion(2, 0)], [TRIED[:2], completion(2, 3)],
        [TRIED, died(0, -6), completion(3, 0)],
        [said(0, LEFT), MORE_STEPS[0], TRIED], [said(0, LEFT), ADDRESSES, TRIED],
        [[said(n, LEFT) for n in (0, 2, 4, 6)], TRIED],
        [completion(2, 0, "IBV_WC_RETRY_EXC_ERR(12)"), completion(2, 1), completion(2, 3)],
        [nccl(n, "socketStartConnect: Connect to 198.51.100.2<4> failed : No route to host") for n in (0, 1)],
    ],
    "node node_silent n2": [[completion(0, 2), timeouts(2, 6)], [timeouts(0, 2, 6), exits(0, 1, 3)]],
    "node rank_behind n2": [
        [counters(50, 0, 1, 2), counters(49, 5)],
        [timeouts(0, 1, 2), counters(49, 4, 5), ended("TIME LIMIT")],
        [timeouts(0, 1, 2, 3, 4, 6, 7), exits(0)],
        [counters(50, 0, 1, 2), timeouts(0), counters(49, 5), said(5, LEFT)],
        [[said(n, LEFT) for n in range(8)], timeouts(0, 1, 2, 3, 4, 6, 7), exits(0)],
        [said(0, "RuntimeError: [Rank 0]: Ranks 4, 5 failed to pass monitoredBarrier in 9 ms")],
    ],
    "job cuda_oom": [[said(1, OOM), said(5, NVLINK), HUNG], [port(2), MORE_STEPS[0], said(1, OOM)],
                     [f"2: {XID.format(79)}", said(5, OOM)], [said(5, ECC), exits(2), MORE_STEPS, said(1, OOM)]],
    "job host_oom": [[died(2, -9), TRIED, OOM_KILL], [TRIED, exits(2, how="Out Of Memory")],
                     [closed(0, 2), closed(1, 2), ended(what="STEP"), OOM_KILL]],
    "job python_exception": [
        [said(5, "KeyError: 'x'"), counters(50, 0, 1), counters(49, 5)],
        [said(5, '    raise RuntimeError("uncorrectable ECC error encountered")'), said(5, "AssertionError")],
        [closed(0, 2), closed(1, 2), said(5, "my.own.DataError: x")],
        [said(5, "zipfile.BadZipFile: x"), counters(50, 0, 1), counters(49, 5)],
        [said(5, "Traceback (most recent call last):"), said(5, "odd"), counters(50, 0, 1), counters(49, 5)],
        [said(5, "ConnectionResetError: [Errno 104] Connection reset by peer"), counters(50, 0), counters(49, 5)],
        [said(5, "KeyError: 'x'"), MORE_STEPS, exits(2, 0)],
        [said(5, "KeyError: 'x'"), ended("TIME LIMIT")],
    ],
    "job disk_full": [[said(0, "OSError: [Errno 122] Disk quota exceeded"), HUNG]],
    "job illegal_access": [[said(5, ILLEGAL), f"2: {XID.format(31)}", HUNG], [said(n, LAUNCH) for n in (0, 2, 4)]],
    "job nan": [[nan(3, 9), HUNG], [nan(3, 9), exits(1), MORE_STEPS, nan(3, 9)], ["0: step 9 loss nan"]],
    "job job_setup": [[said(n, NO_GPU) for n in range(8)], [[NO_GPU] * 8, exits(1)]],
    "job killed": [[died(2, -9), TRIED], ["n2: [ERROR] [launch.py:3] ['python', 't.py'] exits with return code = -9"]],
    "job crashed": [[died(2, -11), HUNG]],
    "unknown exited": [[died(2, 3), TRIED], [exits(2), ended(what="STEP")]],
    "job mismatched_collectives": [[timeouts(0, 1, 2), timeouts(5, call="BROADCAST")]],
    "job rank_ahead": [[counters(50, 5), counters(49, 0, 1, 2, 3, 4, 6, 7)]],
    "job rank_left": [[said(5, LEFT), timeouts(0, 1, 2, 3, 4, 6, 7), exits(0)], [said(5, LEFT), TRIED],
                      [said(2, LEFT), said(5, LEFT), counters(50, 0), timeouts(0)]],
    "job rank_busy": [["0: writing checkpoint 8", counters(50, 1, 2, 3), counters(49, 0)]],
    "scheduler time_limit": [[closed(0, 2), closed(1, 2), ended("TIME LIMIT"), said(5, LAUNCH), TRIED],
                             [TIMED_STEP.format("10:29:50", 9), ended("TIME LIMIT")],
                             [TIMED_STEP.format("02:29:50", 9), ended("TIME LIMIT")]],
    "scheduler preempted": [[ended("PREEMPTION"), died(2, -9)]],
    "scheduler cancelled": [["srun: Job step aborted: Waiting", ended(), exits(2, how="Killed")], [ended(what="STEP")]],
    "unknown stalled": [[TIMED_STEP.format("07:10:00", 9), ended("TIME LIMIT")]],
    "unknown widespread": [[said(n, ECC) for n in (0, 2, 4)], [said(n, NVLINK) for n in (0, 2)]],
    "unknown some_node_failed": [[ended("NODE FAILURE")]],
    "unknown gpu_memory_taken": [[said(5, TAKEN)]],
    "unknown storage": [[said(5, "OSError: [Errno 5] Input/output error")]],
    "unknown rendezvous": [["0: torch.distributed.DistStoreError: Timed out waiting for clients. 3/4 clients joined."]],
    "unknown timeout": [
        HUNG, [EVERYONE, died(2, -9)], [EVERYONE, said(5, LAUNCH), said(5, "ValueError: x")],
        [EVERYONE, ended("TIME LIMIT")], [port(2), MORE_STEPS, HUNG], [port(2), port(2, "port active(9)"), HUNG],
        timeouts(0, 1, 2, 3, 4, 5, 6), [timeouts(0, 2, 6), exits(0)],
        [counters(50, 0, 1, 6), counters(49, 2, 5)], [counters(50, 1, 2, 3), counters(49, 0)],
    ],
    "unknown network": [
        [completion(0, 1), completion(1, 0)], [completion(0, 1), completion(2, 3)], [completion(0, 1)],
        [completion(2, 3), completion(0, 2), completion(1, 2)], [completion(0, 9), completion(1, 9)],
        [port(0), port(1), TRIED], [closed(0, 2), closed(1, 2), closed(3, 0)],
        [completion(0, 2, status=5), completion(1, 2, status=5)],
    ],
    "unknown no_error": [
        [], [said(5, ECC), exits(2), MORE_STEPS], [said(5, LEFT)],
        ["n1:5:6 [0] NCCL INFO socketPollConnect: connect returned No route to host, retrying", "uncorrectable ECC: 0",
         "WARNING: CUDA out of memory, retrying with a smaller batch", "TORCH_NCCL_ASYNC_ERROR_HANDLING=1"],
        ["1: UserWarning: CUDA initialization: CUDA unknown error"],
        ["0: E cuda_driver.cc:282] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"],
        ["srun: error: Task launch for StepId=5.0 failed on node n1: Job credential expired"],
    ],
}
# fmt: on


@pytest.mark.parametrize(
    ("expected", "number"), [(expected, number) for expected, cases in CASES.items() for number in range(len(cases))]
)
def test_composed_output(expected, number):
    found = judge([STEPS if "gpu" in expected else [ADDRESSES, STEPS], CASES[expected][number]])
    assert outcome(found) == expected
    assert all(len(it.message) <= 300 and it.message.isprintable() for it in found.evidence)
    assert found.evidence or found.cause == "no_error"


@pytest.mark.parametrize(
    ("folder", "by_output", "with_dumps"),
    [
        ("srun-killed", "job killed", "job killed"),
        ("torchrun-killed", "job killed", "job killed"),
        ("torchrun-raised", "job python_exception", "job python_exception"),
        ("srun-stopped", "node rank_behind gpu02", "node rank_behind gpu02"),
        ("torchrun-stopped", "node rank_behind gpu02", "node rank_behind gpu02"),
        ("srun-slowed-past-timeout", "unknown timeout", "node rank_behind gpu02"),
        ("srun-slowed", "unknown no_error", "unknown no_error"),
    ],
)
def test_a_real_job(folder, by_output, with_dumps):
    traces, text = Traces(), (RECORDED / folder / "output.txt").read_text()
    for path in (RECORDED / folder).glob("traces/*"):
        traces.add(io.BytesIO(path.read_bytes()), path.name)
    for expected, dumps in ((by_output, None), (with_dumps, traces)):
        found = judge(text, Layout(["gpu01", "gpu02"], 2), traces=dumps)
        assert (outcome(found), found.ranks) == (expected, [] if "unknown" in expected else [3])


@pytest.mark.parametrize(
    "names",
    [
        [f"/logs/5-n{node}.out" for node in range(4)],
        [f"/logs/5-{node}.err" for node in range(4)],
        [f"/logs/5_{rank}_log.err" for rank in (0, 1, 4, 2, 3, 5, 6, 7)],
        [f"/logs/rank_{rank}.log" for rank in (0, 1, 5)],
        [f"/logs/n{node}/none_x/attempt_0/1/stderr.log" for node in range(4)],
    ],
)
def test_a_files_name_tells_its_node(names):
    assert judge(files={name: ECC if name == names[2] else "hello" for name in names}).nodes == ["n2"]


def test_output_that_is_cut_off_within_a_timeout_shows_no_mismatch():
    *whole, last = (it.replace("=8", "=26214400") for it in timeouts(0, 1, 2))
    assert {outcome(judge([whole, last[:at]])) for at in range(len(last))} == {"unknown timeout"}


def test_a_whole_jobs_file_is_not_its_first_nodes():
    assert judge(files={"/logs/5-n0.out": ECC}).nodes == []


def test_a_pods_log_is_its_nodes_unless_it_is_a_launchers():
    assert judge(files={"n3": f"[rank0]: {ECC}"}, is_by_node=True).nodes == ["n3"]
    lines = [f"[1,5]<stderr>:{ECC}", "[1,0]<stderr>:ncclRemoteError: x"]
    assert judge(files={"n3": lines}, is_by_node=True).nodes == ["n2"]


def test_a_node_whose_log_was_not_read_is_not_silent():
    files = {f"n{node}": [timeouts(2 * node, 2 * node + 1), died(node, -6, at="10:11:00")] for node in range(3)}
    assert outcome(judge(files=files, is_by_node=True)) == "unknown timeout"
    assert judge(files={**files, "n3": "started"}, is_by_node=True).nodes == ["n3"]


def test_only_the_last_attempts_files_count():
    files = {"x/attempt_0/1/stderr.log": said(5, ECC), "x/attempt_1/0/stderr.log": said(0, OOM)}
    assert judge(files=files).cause == "cuda_oom"


def test_steps_in_another_file_show_that_an_error_was_survived():
    files = {"job.err": [said(5, ECC), died(2, 1)], "job.out": TIMED_STEP.format("10:20:00", 9)}
    assert judge(files=files).cause == "no_error"


def test_the_output_corrects_the_order_of_the_nodes():
    moved = [line.replace("2: ", "3: ", 1) for line in counters(50, 4)]
    assert judge([counters(50, 0, 1), moved, counters(49, 5)[0][3:]]).nodes == ["n3"]


def test_without_a_layout():
    found = judge(f"[rank5]: {ECC}", Layout())
    assert (outcome(found), found.ranks) == ("node gpu_ecc", [5])
    assert judge([ADDRESSES, TRIED], Layout()).nodes == ["n2"]
    assert [node_of_rank(FOUR, rank) for rank in (-1, 0, 7, 8)] == [None, "n0", "n3", None]


@pytest.mark.parametrize(
    ("line", "is_high"),
    [(OOM, True), ("KeyError: 1", True), ("FileNotFoundError: x", False), (ILLEGAL, False), ("loss is NaN", False)],
)
def test_confidence_is_high_only_where_hardware_cannot_be_the_cause(line, is_high):
    found = judge(said(5, line))
    assert (found.blame.value, found.confidence.value == "high", found.ranks) == ("job", is_high, [5])


def test_no_phrase_depends_on_a_digit():
    assert not [it for rule in messages.RULES for it in rule.phrases if any(map(str.isdigit, it))]


def test_grep_keeps_every_line_that_a_rule_would(monkeypatch):
    phrases = [it for rule in messages.RULES for it in rule.phrases]
    lines = [*phrases, "a.b.Gone: x", "KeyError: 1", "step 7 loss 2.1", " 5%|#| 1/20", "No space \x1b[0mleft on device"]
    prose = [" ".join(it) for it in itertools.product("ghijklmn", repeat=4)]

    text = "\n".join([*prose, *lines])
    through_grep = list(scan.Scanner().lines(io.StringIO(text)))
    monkeypatch.setattr(scan, "_MANY_SHAPES", len(text))
    assert through_grep == list(scan.Scanner().lines(io.StringIO(text)))
    assert (len(through_grep) > 200, through_grep[-1][1]) == (True, "No space left on device")


def test_no_output():
    assert judge("").cause == locate(FOUR, Output(), Traces()).cause == "no_output"


def test_a_time_without_a_year_is_not_in_the_future(monkeypatch):
    monkeypatch.setattr(time, "time", datetime(2025, 1, 2, tzinfo=UTC).timestamp)
    assert clock.time_of("E1231 23:00:00.1 7 api.py") == datetime(2024, 12, 31, 23, tzinfo=UTC).timestamp()
    assert clock.time_of("E0230 23:00:00.1 7 api.py") is None


def test_the_digest_of_many_ranks_is_small_and_merges():
    whole, layout = Output(), Layout([f"n{node}" for node in range(512)], 2)
    for rank in range(1024):
        part = Output()
        lines = counters(49, rank) if rank == 777 else timeouts(rank) + counters(50, rank)
        part.add(io.StringIO("\n".join(lines)), f"5-{rank}.out")
        whole.merge(part)
        whole.merge(part)
    assert len(whole.logs) == 1024
    assert len(json.dumps(whole.to_dict())) < 100_000
    found = locate(layout, whole, Traces())
    assert (found.nodes, found.ranks) == (["n388"], [777])
    assert "Last enqueued NCCL work: 49" in found.evidence[0].message


PIECES = [it for it in flat(CASES.values()) if len(it) < 400] + [it for rule in messages.RULES for it in rule.phrases]


@given(st.lists(st.tuples(st.sampled_from(PIECES), st.integers(0, 400), st.text(max_size=4)), max_size=12))
def test_any_mixture_of_cut_lines_gives_a_verdict(lines):
    for layout in (FOUR, Layout()):
        found = judge([line[:length] + noise for line, length, noise in lines], layout)
        assert found.blame.value == "node" or not found.nodes
