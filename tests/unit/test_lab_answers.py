"""An answer that the lab has drawn ahead is the one that the program itself would give."""

import pytest

from gpu_runbooks.lab.standins import disk, programs, slurm
from tests.support.commands import execute

QUERIES = (
    "nvidia-smi -q -x",
    "journalctl --dmesg",
    "modinfo nvidia",
    "dcgmi discovery -l",
    "dcgmi health -g 2 -c -j",
    "scontrol --all show node gpu01",
    "scontrol show config",
    "scontrol --all --oneliner show reservations",
    "sacctmgr --noheader --parsable2 show event Clusters=lab Nodes=gpu01",
    "squeue --all --noheader --states=all --nodelist=gpu01",
)


@pytest.fixture
def ask(lab, monkeypatch):
    monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(lab.node("gpu01") / "root"))
    return lambda query: execute(lab.folder / "bin" / query.split()[0], *query.split()[1:])


def test_they_follow_each_change_and_need_no_python(lab, ask):
    (lab.folder / "python/bin/python3").unlink()
    for fault in ("stuck_job", "remap_pending", "admin_drain", "xid79"):
        lab.inject("gpu01", fault)
        assert [ask(it).stdout for it in QUERIES] == [programs.execute(lab.folder, *it.split()) for it in QUERIES]


def test_a_refusal_is_still_a_refusal(lab, ask):
    lab.inject("gpu01", "driver_mismatch")
    assert ask(QUERIES[0]).returncode == 18
    slurm.outage_file(lab.folder).touch()
    assert ask(QUERIES[-1]).returncode == 1
    with disk.change(lab.node("gpu01")) as node:
        node.refusals["modinfo"] = (7, "no")
    assert ask(QUERIES[2]).returncode == 7
