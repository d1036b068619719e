"""From flight recorder dumps to the ranks that the others wait for, on generated dumps."""

import io
import json
import os
import pickle
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs import flight_recorder, unpickle
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout

LAYOUT = Layout(["n0", "n1", "n2", "n3"], 2)


def dump(rank, *calls, world=8, has_entries=True, state="scheduled", size=64):
    """Every group has finished nine operations. `calls` are those that have not, such as "tp all_reduce"."""
    groups = {
        "default_pg": (0, range(world)),
        "tp": (1 + rank // 2, [rank - rank % 2, rank - rank % 2 + 1]),
        "dp": (10_000 + rank % 2, range(rank % 2, world, 2)),
        "pp": (20_000 + rank % 4, [rank % 4, rank % 4 + 4]),
    }
    ids = {purpose: 2 * number for number, purpose in enumerate(groups)}
    counts, entries = dict.fromkeys(groups, 9), []
    for purpose, _, operation in (call.partition(" ") for call in calls):
        counts[purpose] += 1
        is_p2p = purpose == "pp"
        entries.append(
            {
                "pg_id": ids[purpose],
                "process_group": (str(groups[purpose][0]), purpose),
                "collective_seq_id": 0 if is_p2p else counts[purpose],
                "p2p_seq_id": counts[purpose] if is_p2p else 0,
                "is_p2p": is_p2p,
                "profiling_name": f"nccl:{operation or 'all_reduce'}",
                "input_sizes": [[size]],
                "input_dtypes": ["Float"],
                "state": state,
                "time_created_ns": 1_700_000_000 * 10**9,
            }
        )
    return {
        "pg_config": {str(name): {"desc": key, "ranks": str(list(ranks))} for key, (name, ranks) in groups.items()},
        "pg_status": {
            str(ids[key]): {"last_enqueued_collective": count, "last_completed_collective": 9}
            for key, count in counts.items()
        },
        "entries": entries if has_entries else [],
    }


def hang(waits, rest="dp", **options):
    """`waits` has the calls of some ranks, or None for no dump. The other ranks wait in `rest`."""
    calls = {rank: waits.get(rank, [rest]) for rank in range(options.get("world", 8))}
    return {rank: dump(rank, *it, **options) for rank, it in calls.items() if it is not None}


def read(dumps, encode=pickle.dumps):
    traces = Traces()
    for rank, it in dumps.items():
        traces.add(io.BytesIO(encode(it)), f"/traces/trace_{rank}")
    return traces


def judge(dumps, layout=LAYOUT, text=""):
    output = Output()
    output.add(io.StringIO(text))
    found = locate(layout, output, Traces.from_dict(json.loads(json.dumps(read(dumps).to_dict()))))
    return found.cause, found.ranks, found.nodes


@pytest.mark.parametrize("has_entries", [True, False])
def test_waits_are_followed_across_groups(has_entries):
    assert judge(hang({5: [], 4: ["tp"]}, has_entries=has_entries)) == ("rank_behind", [5], ["n2"])


def test_counters_whose_groups_cannot_be_told():
    dumps = hang({5: [], 4: ["tp"]}, has_entries=False)
    for it in dumps.values():
        it["pg_config"] = {}
    assert judge(dumps) == ("rank_behind", [5], ["n2"])


@pytest.mark.parametrize(
    ("waits", "ranks"),
    [
        pytest.param({5: [], 4: ["tp"], 2: [], 3: ["tp"]}, [2, 5], id="two at once"),
        pytest.param({5: [], 1: ["pp recv 0<-1"], 3: ["tp"], 7: ["tp"]}, [5], id="a receive"),
        pytest.param({5: ["pp recv 1<-0"], 4: ["pp recv 1<-0", "tp"]}, [5], id="a receive that was posted early"),
        pytest.param({1: [], 5: ["pp recv 1<-0"], 4: ["tp"], 0: ["tp"]}, [1], id="a receive that does block"),
        pytest.param({5: None, 4: ["tp"]}, [5], id="the culprit left no dump"),
        pytest.param({5: None, 4: ["tp"], 2: [], 3: ["tp"]}, [2, 5], id="one of two left no dump"),
        pytest.param({5: [], 4: ["tp"], 3: None}, [5], id="a victim left no dump"),
        pytest.param({5: [], 4: None}, [5], id="its neighbour left no dump"),
        pytest.param({5: None, 4: ["tp"], 2: None}, [5], id="neither left a dump"),
        pytest.param(
            {5: ["pp recv 1<-0", "tp"], 4: ["pp recv 1<-0", "tp", "tp"], 2: [], 3: ["tp"]},
            [2, 5],
            id="its GPU stopped behind a receive",
        ),
        pytest.param({5: ["pp send 1->0"], 4: ["tp"]}, [5], id="its GPU stopped in a send"),
        pytest.param({5: ["tp"], 4: ["tp", "tp", "dp"]}, [5], id="its GPU stopped"),
    ],
)
def test_only_the_ranks_that_wait_for_no_one_are_named(waits, ranks):
    assert judge(hang(waits))[:2] == ("rank_behind", ranks)


def test_a_rank_that_has_not_started_what_the_others_have():
    assert judge({**hang({}, "default_pg", state="started"), 3: dump(3, "default_pg")})[1] == [3]


@pytest.mark.parametrize(
    ("dumps", "cause"),
    [
        (hang({}), "timeout"),
        (hang({2: None, 5: None}, "default_pg"), "timeout"),
        (hang(dict.fromkeys(range(2, 8)), "default_pg"), "timeout"),
        (hang({0: ["default_pg", "default_pg"], 1: ["default_pg"]}, "default_pg"), "timeout"),
        (hang({rank: [] for rank in range(8)}), "no_error"),
        (hang({3: ["dp broadcast"]}), "mismatched_collectives"),
        ({**hang({}), 3: dump(3, "dp", size=32)}, "mismatched_collectives"),
        ({**hang({}, "dp all_to_all"), 3: dump(3, "dp all_to_all", size=32)}, "timeout"),
        (hang({3: ["tp"]}, "default_pg"), "mismatched_collectives"),
        (hang({rank: [] for rank in range(7)}, "default_pg"), "rank_ahead"),
    ],
)
def test_no_node_is_named(dumps, cause):
    assert judge(dumps)[::2] == (cause, [])


def test_the_output_explains_a_missing_dump():
    dumps = hang({5: None, 4: ["tp"]})
    assert judge(dumps, text="[rank5]: KeyError: 3") == ("python_exception", [5], [])
    assert judge(dumps, text="[rank5]: ncclRemoteError: x")[2] == []


def test_a_rank_with_no_known_node():
    assert judge(hang({5: [], 4: ["tp"]}), Layout()) == ("rank_behind", [5], [])


def test_json_and_every_binary_pickle_read_alike():
    dumps = hang({5: [], 4: ["tp"]})
    as_json = read(dumps, lambda it: json.dumps(it).replace('collective": 9', 'collective": "9"').encode())
    assert all(read(dumps, lambda it, number=number: pickle.dumps(it, number)) == as_json for number in (2, 3, 4, 5))


def test_the_same_rank_twice_is_harmless_and_the_digest_small():
    dumps = hang({5: [], 4: ["tp"]}, world=256)
    traces = read(dumps)
    traces.merge(read(dumps))
    assert traces == read(dumps)
    assert len(json.dumps(traces.to_dict())) < 256 * 100


class Command:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (pickle.dumps({"entries": [Command()]}, 2), "names code to run"),
        (pickle.dumps({"entries": [Command()]}, 4), "names code to run"),
        (b"", "it is empty"),
        (b"hello", "neither a pickle nor JSON"),
        (pickle.dumps([1]), "neither entries nor counters"),
        (pickle.dumps({"entries": [1]}), "not PyTorch's"),
        (pickle.dumps(dump(0))[:-20], "cut off"),
        (b'{"entries":' + b"[" * 50_000, "not PyTorch's"),
        (b"\x80\x02Nr\xff\xff\xff\xff.", "neither entries nor counters"),
        (b"\x80\x02X\xff\xff\xff\xff.", "cut off"),
        (b"\x80\x02})q\x00" + b"h\x00\x86q\x00" * 200 + b"Ns.", "neither a string nor a number"),
        (pickle.dumps({"entries": [], "pg_config": {"0": {"ranks": "[999999999]"}}}), "a rank above"),
    ],
    ids=range(12),
)
def test_a_file_that_is_no_dump_is_refused_cheaply(content, reason, tmp_path):
    traces = Traces()
    tracemalloc.start()
    with pytest.raises(ValueError, match=f"trace_3 is not a flight recorder dump.*{reason}"):
        traces.add(io.BytesIO(content), "trace_3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (traces, peak < 5e6, (tmp_path / "it ran").exists()) == (Traces(), True, False)


def test_limits(monkeypatch):
    with pytest.raises(ValueError, match="does not end in a rank"):
        Traces().add(io.BytesIO(pickle.dumps(dump(0))), "notes.txt")
    monkeypatch.setattr(unpickle, "MOST_VALUES", 20)
    for encode in (pickle.dumps, lambda it: json.dumps(it).encode()):
        with pytest.raises(ValueError, match=r"more than \d+ (shared )?values"):
            read({0: dump(0)}, encode)
    monkeypatch.setattr(flight_recorder, "MOST_BYTES", 20)
    with pytest.raises(ValueError, match="larger than"):
        read({0: dump(0)})


@given(st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), max_size=3))
def test_a_damaged_dump_is_refused_or_judged(changes):
    traces, content = read(hang({4: None})), bytearray(pickle.dumps(dump(4, "pp send 1->0", "tp"), 2))
    for at, byte in changes:
        content[at % len(content)] = byte
    try:
        traces.add(io.BytesIO(content), "trace_4")
    except ValueError:
        return
    assert locate(LAYOUT, Output(), traces).summary
