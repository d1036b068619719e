"""The site's own checks, `runbook_checks`, on a lab node."""

from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId
from ansible_collections.gpu.runbooks.plugins.module_utils.components.site_checks import SiteChecks
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.component import Depth, Request
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.slurm_check import program
from tests.support.node import stops


@pytest.fixture
def checking(node):
    """Sets the site's checks, which then run as real programs."""
    node.use_real_processes()
    return lambda *checks: setattr(node, "settings", replace(node.settings, checks=list(checks)))


@pytest.mark.parametrize(
    ("check", "verdict", "runbook"),
    [
        ({"command": ["true"]}, "healthy", None),
        ({"command": "echo fan 3 has stopped; exit 1 # s3cret"}, "faulty", "quarantine"),
        ({"command": ["false"], "runbook": "drain_and_reboot"}, "faulty", "drain_and_reboot"),
        ({"command": ["false"], "runbook": "watch"}, "degraded", None),
        ({"command": ["no-such-program"]}, "degraded", None),
        ({"nhc": "check_fs_mount_rw -f '/scratch'"}, "faulty", "quarantine"),
    ],
)
def test_the_sites_own_check(node, checking, check, verdict, runbook):
    nhc = node.lab.folder / "bin/nhc"
    nhc.write_text("""#!/bin/sh\n[ "$4 $5" != "check_fs_mount_rw -f '/scratch' MARK_OFFLINE=0" ]\n""")
    nhc.chmod(0o755)
    checking({"name": "fans", **check})
    diagnosis = node.inspect()
    assert (diagnosis.verdict.value, diagnosis.runbook, "s3cret" in str(diagnosis)) == (verdict, runbook, False)


def test_a_check_that_times_out_leaves_no_process_behind(tmp_path):
    check = {"name": "fans", "command": f"sleep 20 & echo $! > {tmp_path}/pid; wait"}
    request = Request(Settings(checks=[check], probe_timeout=1), Depth.FULL, Snapshot())
    assert [it.said for it in SiteChecks().collect(request)] == ["no answer within 1 s"]
    sleeper = ProcessId.of(int((tmp_path / "pid").read_text()))
    assert not host.poll(sleeper.is_running, lambda running: not running, 5)


@pytest.mark.parametrize("is_in", [False, True])
def test_the_slurm_check_runs_only_the_checks_that_ask_for_it(node, checking, is_in):
    checking({"name": "fans", "command": ["false"], "in_slurm_check": is_in})
    assert program.check("", "", program.Options(settings=node.settings)).is_unfit is is_in


@pytest.mark.parametrize(
    "check",
    [
        {"command": "true"},
        {"name": "a"},
        {"name": "a", "command": 1},
        {"name": "a", "command": "true", "runbok": "rma"},
        {"name": "a", "command": "true", "runbook": "gpu_reset"},
    ],
)
def test_a_check_that_is_wrong_is_refused(node, check):
    node.settings = replace(node.settings, checks=[check])
    with stops(Reason.BAD_SETTING, "runbook_checks"):
        node.inspect()
