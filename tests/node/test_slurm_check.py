"""What the quick check does on a node."""

import shutil

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components import collect
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.component import Depth
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, state_file
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.slurm import Slurm
from ansible_collections.gpu.runbooks.plugins.module_utils.slurm_check import program
from tests.support import slurm_check
from tests.support.commands import until


def test_a_fault_drains_once_a_repair_adopts_it_and_the_old_xid_drains_no_more(node):
    assert node.slurm_check().is_healthy
    node.inject("xid119")
    assert (program.check("", "", program.Options()).is_unfit, node.truth["in_service"]) == (True, True)
    assert program.fails("prolog", node.slurm_check())
    reason = node.truth["drain_reason"]
    assert "] found: Xid 119 on GPU 3" in reason
    assert not program.fails("epilog", node.slurm_check("epilog"))
    assert node.truth["drain_reason"] == reason

    node.policy.adopt = []
    assert node.repair() is Reason.REPAIRED
    assert (node.slurm_check().is_healthy, node.truth["in_service"]) == (True, True)


def test_someone_elses_reason_stays(node):
    node.inject("xid119", "admin_drain")
    assert node.slurm_check().is_unfit
    assert node.truth["drain_reason"] == "replacing a fan, do not resume"


def test_a_drain_that_comes_between_its_reading_and_its_write_stays(node, monkeypatch):
    node.inject("xid119")
    # Where Slurm keeps no record of it, an overwritten drain could not be put back.
    monkeypatch.setattr(Slurm, "_update", lambda *_: pytest.fail("their drain was overwritten"))
    read = Slurm.read
    monkeypatch.setattr(Slurm, "read", lambda self: (read(self), node.inject("admin_drain"))[0])
    assert node.slurm_check().is_drained
    assert node.truth["drain_reason"] == "replacing a fan, do not resume"


def test_with_an_unreadable_ledger_a_present_fault_drains_and_a_repaired_one_does_not(node):
    node.inject("xid119")
    assert node.repair() is Reason.REPAIRED
    state_file("ledger.json").write_text("{")
    assert (node.slurm_check().is_unfit, node.truth["in_service"]) == (False, True)
    node.inject("xid79")
    assert program.fails("prolog", node.slurm_check())
    assert "] found: " in node.truth["drain_reason"]


def test_an_applications_xid_drains_only_by_the_sites_rule(node):
    node.inject("xid13")
    assert not node.slurm_check().is_unfit
    node.settings.rules = {"xid_13": "gpu_reset"}
    assert node.slurm_check().is_drained


def test_the_sites_thresholds_apply(node):
    assert node.slurm_check().is_healthy
    node.settings.thresholds = {"hot_celsius": "20"}
    assert not node.slurm_check().is_healthy


def test_what_could_not_be_checked_drains_only_on_request_and_is_released_once_it_can(node):
    ring = node.root / "dev/kmsg"
    ring.unlink()
    assert (node.slurm_check().message.partition(":")[0], node.truth["in_service"]) == ("unknown", True)
    assert node.slurm_check(drain_unchecked=True).is_drained
    ring.touch()
    node.inspect()
    assert (node.last_run.unfinished, node.repair(), node.truth["actions"]) == ("gpu_reset", Reason.VALIDATED, [])


@pytest.mark.parametrize("hindrance", ["lease", "stop switch", "boot"])
def test_it_stays_off_the_driver(node, monkeypatch, hindrance):
    node.inject("xid119")
    if hindrance == "lease":
        node.begin()
    elif hindrance == "stop switch":
        (node.root / "etc/gpu-runbooks/stop").touch()
    monkeypatch.delattr(collect, "take")
    result = node.slurm_check("health_check", boot_grace=10**9 if hindrance == "boot" else 0)
    assert (result.message.startswith("not checked"), node.truth["in_service"]) == (True, True)


def test_a_job_that_comes_before_fabric_manager_drains_nothing_but_a_real_fault_does(node):
    node.inject("fabric_manager_down")
    result = node.slurm_check(boot_grace=10**9, drain_unchecked=True)
    assert (result.is_unfit, node.truth["in_service"], load_ledger().history.faults) == (False, True, [])
    assert program.check("", "", program.Options(boot_grace=0)).is_unfit
    node.inject("xid119")
    assert node.slurm_check(boot_grace=10**9).is_drained


def test_a_node_without_gpus_passes_unless_it_should_have_some(node):
    with node.change() as machine:
        machine.gpus, machine.switches = [], []
    for folder in ("sys/module/nvidia", "sys/bus/pci/devices"):
        shutil.rmtree(node.root / folder)
    assert (node.slurm_check(drain_unchecked=True).is_healthy, node.truth["in_service"]) == (True, True)
    node.settings.expected_gpus = 8
    assert node.slurm_check().is_drained


def test_no_user_can_hold_the_checks_lock(node):
    assert program._check_with_lock("prolog", "gpu01", program.Options()).is_healthy
    assert (node.root / "run/gpu-runbooks/slurm-check").stat().st_mode & 0o077 == 0


def test_slurm_is_left_to_drain_if_scontrol_fails(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.refusals["scontrol update"] = (1, "Access denied")
    result = node.slurm_check("epilog")
    assert [program.fails(hook, result) for hook in ("prolog", "epilog", "health_check")] == [True, True, False]


def test_a_hung_driver_holds_no_job_up_and_is_drained_afterwards(lab, tmp_path):
    folder = tmp_path / "slurm"
    folder.mkdir()
    (folder / "slurm.conf").touch()
    slurm_check.share(lab, folder)
    slurm_check.install(lab, folder, ["prolog"], options={"wait": 0.1, "settings": {"probe_timeout": 1.5}})
    lab.inject("gpu01", "driver_hang")
    done = slurm_check.call(folder / "check/prolog")
    assert (done.returncode, "no verdict within 0.1 s" in done.stdout) == (0, True), done
    assert "] found: " in until(lambda: lab.show()["gpu01"]["drain_reason"], pause=0.2)


@pytest.mark.parametrize(("fault", "found"), [("nvme_worn", "SMART"), ("kernel_crashes", "crashed again")])
def test_the_periodic_check_reads_the_slow_sources_after_its_verdict(lab, tmp_path, fault, found):
    folder = tmp_path / "slurm"
    folder.mkdir()
    (folder / "slurm.conf").touch()
    slurm_check.share(lab, folder)
    slurm_check.install(lab, folder, ["prolog", "health_check"], options={"wait": 50})
    lab.inject("gpu01", fault)
    for hook in ("prolog", "health_check"):
        assert lab.show()["gpu01"]["in_service"]
        assert "healthy" in slurm_check.call(folder / "check" / hook).stdout
    assert found in until(lambda: lab.show()["gpu01"]["drain_reason"], pause=0.2)


def test_the_periodic_check_names_a_hung_mount_and_drains_nothing_for_it(node):
    node.inject("file_server_down")
    node.use_real_processes()
    node.settings.probe_timeout = 1.5
    result = program.check("health_check", "gpu01", program.Options(settings=node.settings), Depth.BACKGROUND)
    assert ("/home from files01:/home is hung" in result.message, node.truth["in_service"]) == (True, True)
