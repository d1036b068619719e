"""Model-labelled output of failed jobs, and real flight recorder dumps of a job in which ranks 10 and 15 hang."""

import io
import json

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs import unpickle
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout
from tests.support.commands import shared_data

BROKEN = [10, 15]


def samples():
    return map(json.loads, shared_data("job-logs.jsonl").read_text().splitlines())


def judge(sample, lines):
    output = Output()
    output.add(io.StringIO("\n".join(lines)))
    return locate(Layout(sample["hosts"], sample["ranks_per_host"]), output, Traces())


def test_every_log():
    for sample in samples():
        found = judge(sample, sample["text"].splitlines())
        assert {"blame": found.blame.value, "nodes": found.nodes} == sample["expect"], sample["id"]


def test_no_innocent_node_is_named_wherever_a_log_is_cut_off():
    for sample in samples():
        lines = sample["text"].splitlines()
        for length in range(len(lines)):
            assert set(judge(sample, lines[:length]).nodes) <= set(sample["expect"]["nodes"]), (sample["id"], length)


def named(without=(), **changes):
    traces = Traces()
    for rank in set(range(16)) - set(without):
        content = shared_data(f"flight-recorder/_dump_{rank}").read_bytes()
        if changes:
            content = json.dumps({**unpickle.loads(content), **changes}).encode()
        traces.add(io.BytesIO(content), f"_dump_{rank}")
    return locate(Layout(["n0", "n1", "n2", "n3"], 4), Output(), traces).ranks


@pytest.mark.parametrize("changes", [{}, {"entries": []}, {"entries": [], "pg_config": {}}], ids=str)
def test_the_dumps(changes):
    assert named(**changes) == BROKEN


@pytest.mark.parametrize("without", [*([rank] for rank in range(16)), BROKEN], ids=str)
def test_with_dumps_missing(without):
    assert named(without) == BROKEN


@pytest.mark.parametrize("rank", range(16))
def test_no_other_rank_is_named_when_much_is_missing(rank):
    assert set(named([rank], entries=[])) <= set(BROKEN)
    assert set(named([rank, *BROKEN])) <= set(BROKEN)
