"""diagnose-job on saved files."""

import gzip
import shutil
from pathlib import Path

import pytest

from tests.support.commands import ROOT
from tests.support.in_process import status_and_json

RECORDED = ROOT / "tests/data/pytorch"
LOG = "[rank9]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n" + "cleaning up\n" * 500
LAYOUT = ("--nodes", "gpu[01-04]", "--ranks-per-node", "8")


def diagnose(*arguments):
    return status_and_json("diagnose-job", *arguments)


@pytest.mark.parametrize(
    ("content", "gaps"),
    [
        (LOG.encode(), 0),
        (LOG.replace("\n", "\r\n").encode("utf-16"), 0),
        (LOG.encode("utf-8-sig"), 0),
        (bytes(range(14, 256)) * 40 + b"\n" + LOG.encode(), 0),
        (gzip.compress(LOG.encode()), 0),
        (gzip.compress(LOG.encode())[:-12], 1),
    ],
    ids=["plain", "PowerShell", "Notepad", "after binary data", "gzipped", "gzipped and cut off"],
)
def test_a_log_as_people_save_it_names_its_node(content, gaps):
    Path("job.out").write_bytes(content)
    status, answer = diagnose("--log", "job.out", *LAYOUT)
    assert (status, answer["nodes"], answer["ranks"], len(answer["gaps"])) == (1, ["gpu02"], [9], gaps)
    assert [it["node"] for it in answer["evidence"]] == ["gpu02"]


def test_dumps_are_read_beside_a_broken_one():
    shutil.copytree(RECORDED / "srun-stopped/traces", "traces")
    Path("traces/trace_rank_9").write_bytes(b"\x80\x04\x95")
    _, answer = diagnose("--traces", "traces", "--nodes", "gpu[01-02]", "--ranks-per-node", 2)
    assert (answer["nodes"], answer["ranks"], len(answer["gaps"])) == (["gpu02"], [3], 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a job"),
        (["--log", "none.out"], "none.out cannot be read"),
        (["--traces", "home"], "has no flight recorder dump"),
        (["--log", "home", "--nodes", "gpu[01-"], "not a list of nodes"),
        (["7", "--log", "home"], "not both"),
        (["{{ 7 }}"], "is not a Slurm job"),
    ],
)
def test_bad_input_is_named(arguments, words):
    status, answer = diagnose(*arguments)
    assert (status, words in answer["error"]) == (2, True), answer
