"""NCCL's RAS reports, composed after the formats in NCCL's source, and a mock of its service."""

import io
import json
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.ras import Ras, ask
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout

NODES = ["n0", "n1", "n2", "n3"]
LAYOUT = Layout(NODES, 2, {f"198.51.100.{number}": node for number, node in enumerate(NODES)})
HEAD = """\
  Nodes  Processes         GPUs  Processes     GPUs
(total)   per node  per process    (total)  (total)
      4          2            1          8        8

Group     Comms     Nodes     Ranks     Ranks     Ranks    Status  Errors
    #  in group  per comm  per node  per comm  in group
    0         1         4         2         8         8   RUNNING  MISMATCH
    1         2         4         1         4         8   RUNNING  MISMATCH

"""
STOPPED = "INCOMPLETE\n  Missing communicator data from 1 job process\n"
STOPPED += "  Process 105 on node 198.51.100.2 managing GPU 1\n\n#0-0 (00ab) INCOMPLETE\n  The missing rank: 5\n"


def mismatch(most, one, rank=5, communicator="#0-0 (00ab)"):
    return (
        f"{communicator} MISMATCH\n  Communicator ranks have different AllReduce operation counts\n"
        f"  7 ranks have launched up to operation {most}\n  Rank {rank} has launched up to operation {one}"
        f" -- GPU 1 managed by process {100 + rank} on node 198.51.100.{rank // 2}\n\n"
    )


def as_json(*communicators, is_unresponsive=True):
    """Each communicator has the count of each of its ranks, or None if that rank is missing."""

    def described(counts):
        ranks = [
            {"rank": index, "host": f"198.51.100.{rank // 2}", "pid": 100 + rank, "count": count}
            for index, (rank, count) in enumerate(counts.items())
        ]
        status = {"unresponsive": is_unresponsive, "considered_dead": False}
        return {
            "hash": hex(sum(2**rank for rank in counts)),
            "size": len(ranks),
            "ranks": [{**it, "collective_counts": {"AllReduce": it["count"]}} for it in ranks if it["count"]],
            "missing_ranks": [{**it, "status": status} for it in ranks if not it["count"]],
        }

    return json.dumps({"communicators": list(map(described, communicators))})


def world(count, others):
    return {**dict.fromkeys(range(8), count), **others}


def judge(*reports, layout=LAYOUT, text=""):
    output = Output()
    output.add(io.StringIO(text))
    parsed = [Ras.parse(it if it.startswith("{") else HEAD + it) for it in reports]
    found = locate(layout, output, Traces(), [Ras.from_dict(json.loads(json.dumps(it.to_dict()))) for it in parsed])
    return found.cause, found.nodes, found.ranks


@pytest.mark.parametrize("layout", [LAYOUT, Layout(NODES, 2)], ids=["by address", "by rank"])
@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (mismatch(50, 49), "rank_behind"),
        (as_json(world(50, {5: 49})), "rank_behind"),
        (as_json(world(50, {4: 49, 5: 49}), {4: 8, 5: 7}), "rank_behind"),
        (STOPPED, "rank_unresponsive"),
        (STOPPED.replace("INCOMPLETE", "DEAD", 1), "rank_unresponsive"),
        (as_json(world(50, {5: None})), "rank_unresponsive"),
    ],
    ids=range(6),
)
def test_a_process_that_stays_behind_or_silent_is_named(report, cause, layout):
    assert judge(report, report, layout=layout) == (cause, ["n2"], [5])


@pytest.mark.parametrize(
    "reports",
    [
        pytest.param([mismatch(50, 49)], id="asked once"),
        pytest.param([mismatch(50, 49), mismatch(60, 59)], id="counts rise"),
        pytest.param([as_json(world(50, {5: 49}), {0: n, 1: n}) for n in (1, 2)], id="other counts rise"),
        pytest.param([mismatch(50, 51)] * 2, id="the outlier is ahead"),
        pytest.param([as_json(world(50, {5: 51}))] * 2, id="one rank is ahead"),
        pytest.param([mismatch(50, 49) + mismatch(9, 8, 2, "#1-0 (00cd)")] * 2, id="one may wait for the other"),
        pytest.param(["", STOPPED], id="it was slow to answer once"),
        pytest.param([as_json(world(50, {5: None}), is_unresponsive=False)] * 2, id="it has left the communicator"),
        pytest.param([as_json(world(None, {0: 50, 1: 50}))] * 2, id="the node that was asked is cut off"),
    ],
)
def test_no_node_is_named(reports):
    assert judge(*reports)[1] == []


def test_a_rank_within_a_smaller_communicator_is_not_the_jobs():
    report = mismatch(50, 49, 3, "#1-0 (00cd)")
    assert judge(report, report, layout=Layout(NODES, 2))[1:] == ([], [])


def test_a_dead_process_that_raised_is_the_jobs_fault():
    assert judge(STOPPED, STOPPED, text="[rank5]: KeyError: 1") == ("python_exception", [], [5])


@pytest.mark.parametrize("text", ["", "hello", "{", '{"communicators": [1]}', as_json(world(50, {5: 49}))[:-9]])
def test_anything_else_is_an_empty_report(text):
    assert Ras.parse(text) == Ras()


@contextmanager
def service(answers):
    """Gives its port and the commands that it got. It hangs up after the report, and is mute where it has no answer."""
    got = []

    def serve():
        with suppress(OSError), listener.accept()[0] as connection, connection.makefile() as lines:
            for line in lines:
                got.append(line.strip())
                connection.sendall(answers.get(line.split()[0], "").encode())
                if "STATUS" in line and "VERBOSE" in answers:
                    break

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield listener.getsockname()[1], got
        thread.join()


@pytest.mark.parametrize("formats", ["OK\n", "ERROR: Unknown command SET FORMAT json\n"])
def test_asking(formats):
    answers = {"CLIENT": "SERVER PROTOCOL 2\n", "TIMEOUT": "OK\n", "SET": formats, "VERBOSE": HEAD * 500}
    with service(answers) as (port, got):
        assert ask(30, port) == HEAD * 500
    assert got == ["CLIENT PROTOCOL 2", "TIMEOUT 5", "SET FORMAT json", "VERBOSE STATUS"]


@pytest.mark.parametrize("answers", [{}, {"CLIENT": "HTTP/1.1 400 Bad Request\n"}], ids=["mute", "something else"])
def test_another_program_on_the_port(answers):
    with service(answers) as (port, _):
        assert ask(0.2, port) == ""


def test_nothing_listens():
    with socket.socket() as first, socket.socket(socket.AF_INET6 if socket.has_ipv6 else socket.AF_INET) as second:
        first.bind(("127.0.0.1", 0))
        port = first.getsockname()[1]
        with suppress(OSError):
            second.bind(("::1", port))
        assert ask(1, port) == ""
