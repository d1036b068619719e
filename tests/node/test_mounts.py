"""Hung and missing mounts on a lab node, and whether the node or the file server is at fault."""

from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components import mounts
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import inspection, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from tests.support.node import write


@pytest.mark.parametrize(
    ("neighbours", "rule"),
    [
        ([{"/scratch": "ok"}, {}], "mount_failed"),
        ([{"/scratch": "ok"}, {"/scratch": "hung"}], "file_server"),
        ([{}], "mount"),
    ],
)
def test_a_hung_mount_is_the_nodes_fault_only_if_it_works_elsewhere(node, neighbours, rule):
    node.inject("mount_hung")
    node.use_real_processes()
    node.settings, run = replace(node.settings, probe_timeout=1.5), Run("investigate")
    inspection.investigate(run, node.settings, None, False, neighbours=neighbours)
    assert [it.rule for it in run.diagnosis.findings if it.component == "filesystem"] == [rule]


@pytest.mark.parametrize(("overrides", "is_validated"), [({}, False), ({"mount_failed": "watch"}, True)])
def test_validation_keeps_to_the_sites_rule_for_a_failed_mount(node, monkeypatch, overrides, is_validated):
    monkeypatch.setattr(mounts, "read", lambda *_, **__: [mounts.Mount("/scratch", "files01:/scratch", mounts.HUNG)])
    validate = validation.validate
    monkeypatch.setattr(validation, "validate", lambda *given: validate(*given, neighbours=[{"/scratch": "ok"}]))
    node.settings = replace(node.settings, rules=overrides)
    node.inject("xid119")
    assert (node.repair() is Reason.REPAIRED) is is_validated


def test_a_mount_that_hangs_again_after_its_reboot_keeps_the_node_fenced(node, monkeypatch):
    monkeypatch.setattr(mounts, "read", lambda *_, **__: [mounts.Mount("/scratch", "files01:/scratch", mounts.HUNG)])
    inspection.investigate(Run("investigate"), node.settings, None, False, neighbours=[{"/scratch": "ok"}])
    assert node.repair(runbook="drain_and_reboot") is Reason.COULD_NOT_CHECK
    assert (node.truth["actions"], node.truth["in_service"]) == (["reboot"], False)


def test_the_slurm_check_never_waits_for_a_mount(node):
    node.inject("file_server_down")
    assert node.slurm_check().is_healthy


def test_a_node_is_not_released_without_a_mount_that_it_had(node):
    write(node, {"etc/fstab": "files01:/home /home nfs4 defaults 0 0"})
    with node.change() as machine:
        machine.mounts["/home"] = "ok"
    assert node.fired_rules() == []
    with node.change() as machine:
        machine.mounts = {}
    node.inject("xid119")
    assert (node.repair(), node.truth["in_service"]) == (Reason.COULD_NOT_CHECK, False)
