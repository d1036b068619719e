"""The repairs on each kind of machine in the lab."""

from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import service_restart
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.components import collect
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import driver
from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger, update_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.marker import Marker
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from gpu_runbooks.lab.standins import disk, nvidia_tools
from gpu_runbooks.lab.standins.machine import FABRIC_MANAGER, IMEX, Machine, Process
from tests.support.commands import contents

PLATFORMS = ["dgx-h100", "hgx-b200", "gb200", "aws-p5", "l40s", "diskless-h100"]
REPAIRS = {"xid119": "reset", "driver_mismatch": "reload", "xid79": "reboot"}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_each_repair_leaves_the_node_as_it_was(make_node, platform):
    node = make_node(platform)
    assert (node.inspect().verdict, node.last_run.hindrance) == (Verdict.HEALTHY, None)
    before = node.as_found()
    for gpu, (fault, action) in enumerate(REPAIRS.items()):
        node.inject(fault, gpu=gpu)
        node.inspect()
        assert node.repair(runbook=node.last_run.next_runbook) is Reason.REPAIRED, node.message
        assert (node.truth["actions"][-1], node.truth["healthy"], node.truth["in_service"]) == (action, True, True)
        assert node.as_found() == before
    assert node.truth["actions"] == list(REPAIRS.values())


@pytest.mark.parametrize(
    ("platform", "fault"),
    [*((it, "fabric_manager_down") for it in ("hgx-h100", "hgx-a100", "hgx-b200")), ("gb200", "imex_down")],
)
def test_a_crashed_daemon_is_started_again(make_node, platform, fault):
    node = make_node(platform)
    node.inject(fault, "long_job")
    assert node.inspect().runbook == "service_restart"
    with node.change() as machine:
        machine.processes[0].ends_after_fence = 0
    assert node.repair(runbook="service_restart") is Reason.REPAIRED, node.message
    assert node.truth == {"in_service": True, "healthy": True, "drain_reason": None, "actions": ["service_restart"]}
    assert node.repair(runbook="service_restart") is Reason.NO_FAULT


def test_a_restart_waits_for_jobs_and_its_preview_changes_nothing(node):
    node.inject("fabric_manager_down", "stuck_job")
    before, run = contents(node.folder), node.new_run(runbook="service_restart")
    service_restart.preview(run, node.settings)
    assert (run.steps[-1].summary, contents(node.folder)) == (f"would restart {FABRIC_MANAGER}", before)
    assert (node.repair(runbook="service_restart"), node.truth["actions"]) == (Reason.DRAIN_DEADLINE, [])


@pytest.mark.parametrize(("platform", "faults"), [("hgx-h100", ["fabric_manager_down", "xid119"]), ("l40s", [])])
def test_a_restart_is_refused_where_it_cannot_help(make_node, platform, faults):
    node = make_node(platform)
    node.inject(*faults)
    assert (node.repair(runbook="service_restart", force=True), node.machine.commands) == (Reason.WRONG_RUNBOOK, [])


def test_a_daemon_that_does_not_start_leads_to_a_reboot_and_binds_no_later_run(node):
    node.inject("fabric_manager_down")
    with node.change() as machine:
        machine.refusals["systemctl restart"] = (1, "Job for nvidia-fabricmanager.service failed.")
    assert node.repair(runbook="service_restart") is Reason.FAULT_PERSISTS
    node.inspect()
    assert (node.last_run.next_runbook, load_ledger().rollback) == ("drain_and_reboot", [])
    assert node.repair(runbook="drain_and_reboot") is Reason.REPAIRED, node.message


def test_a_daemon_has_its_own_ladder_whatever_else_was_repaired(node):
    node.inject("gpu_absent")
    assert node.repair(runbook="drain_and_reboot") is Reason.REPAIRED
    for runbook in ("service_restart", "quarantine"):
        node.inject("fabric_manager_down")
        node.inspect()
        assert node.last_run.next_runbook == runbook
        node.repair(runbook="service_restart")


@pytest.mark.parametrize(("platform", "fault"), [("hgx-b200", "fabric_manager_down"), ("gb200", "imex_down")])
def test_a_reset_starts_a_daemon_that_had_crashed_too(make_node, platform, fault):
    node = make_node(platform)
    node.inject(fault, "xid119")
    assert node.repair() is Reason.REPAIRED, node.message
    assert (node.truth["actions"], node.truth["healthy"]) == (["reset", "service_restart"], True)


def test_a_unit_that_systemd_stops_with_a_monitor_is_started_again(node):
    with node.change() as machine:
        machine.services["site-agent"], machine.dependents["nvidia-dcgm"] = "active", ["site-agent"]
    node.inject("xid119")
    assert (node.repair(), node.machine.services["site-agent"]) == (Reason.REPAIRED, "active")


def test_the_ports_of_a_b200s_bridge_are_not_taken_for_the_network(make_node):
    node = make_node("hgx-b200")
    node.inspect()
    node.inject("fabric_manager_down")
    assert [it.rule for it in node.inspect().faults] == ["fabric_manager"]


@pytest.mark.parametrize(("cards", "verdict"), [(["mlx5_0"], Verdict.FAULTY), (["ibp1", "ibp2"], Verdict.HEALTHY)])
def test_a_card_that_has_vanished_is_a_fault_and_one_that_was_renamed_is_not(node, cards, verdict):
    node.inspect()
    with node.change() as machine:
        machine.infiniband = dict.fromkeys(cards, "ACTIVE")
    assert node.inspect().verdict is verdict


def test_a_virtual_function_in_an_older_baseline_is_not_missed(node):
    node.inspect()
    with update_ledger() as ledger:
        ledger.history.baselines["infiniband"] = {"ports": ["mlx5_0/1", "mlx5_1/1", "mlx5_8/1"]}
    assert node.inspect().verdict is Verdict.HEALTHY


def test_a_board_that_only_the_fence_names_is_not_released(node):
    """The provider failed halfway, and a person has started the guest on its old host."""
    with node.change() as machine:
        machine.drain_reason = str(Marker("7", "0a", "held", "provider_failed", boards=[machine.gpus[2].serial]))
    assert node.repair(runbook="replace_node") is Reason.OTHER_FAULT
    assert "is here again" in node.message


class TestGb200:
    @pytest.fixture
    def node(self, make_node):
        return make_node("gb200")

    @pytest.mark.parametrize(
        ("state", "is_enabled", "verdict"), [("inactive", True, Verdict.HEALTHY), ("failed", False, Verdict.DEGRADED)]
    )
    def test_imex_that_is_started_for_each_job_is_no_fault(self, node, state, is_enabled, verdict):
        with node.change() as machine:
            machine.services[IMEX], machine.disabled_units = state, [] if is_enabled else [IMEX]
        assert node.inspect().verdict is verdict

    def test_imex_that_ran_without_being_enabled_runs_again_after_a_reboot(self, node):
        with node.change() as machine:
            machine.disabled_units = [IMEX]
        node.inject("xid79")
        assert (node.repair(runbook="drain_and_reboot"), node.machine.services[IMEX]) == (Reason.REPAIRED, "active")

    def test_imex_that_is_enabled_runs_at_the_release(self, node):
        with node.change() as machine:
            machine.services[IMEX] = "inactive"
        node.inject("xid119")
        assert (node.repair(), node.machine.services[IMEX]) == (Reason.REPAIRED, "active")

    def test_a_tray_that_comes_back_from_a_technician_in_another_clique_stays_out(self, node):
        run = node.fenced(node.new_run(runbook="quarantine", force=True))
        conclusion.finish(run, Reason.QUARANTINED, node.settings)
        with node.change() as machine:
            machine.clique = 4
        node.inspect()
        assert node.repair(runbook="return_to_service") is Reason.OTHER_FAULT

    def test_a_gpu_whose_memory_is_mostly_the_hosts_is_not_proven(self, node):
        node.inject("xid119")
        with node.change() as machine:
            machine.gpus[0].memory_in_use = 60
        assert node.repair() is Reason.COULD_NOT_CHECK

    def test_a_tray_is_not_released_before_imex_is_ready(self, node):
        node.inject("xid119")
        with node.change() as machine:
            machine.imex_state = "WAITING_FOR_RECOVERY"
        assert (node.repair(), node.truth["in_service"]) == (Reason.COULD_NOT_CHECK, False)
        with node.change() as machine:
            machine.imex_state = "READY"
        assert (node.repair(), node.truth["actions"]) == (Reason.VALIDATED, ["reset"])

    def test_a_tray_must_come_back_in_its_own_clique(self, node, monkeypatch):
        boot = Machine.boot
        monkeypatch.setattr(Machine, "boot", lambda it, cold: boot(it, cold=cold) or setattr(it, "clique", 4))
        node.inject("xid79")
        for _ in range(2):
            assert node.repair(runbook="drain_and_reboot") is Reason.OTHER_FAULT
            assert "another NVLink domain" in node.message
            node.inspect()
        assert node.repair(runbook="return_to_service") is Reason.OTHER_FAULT
        assert node.repair(runbook="return_to_service", force=True) is Reason.RETURNED, node.message
        assert (node.truth["actions"], load_ledger().history.domain[-2:]) == (["reboot"], ".4")

    def test_a_rack_may_be_partitioned_anew_between_repairs(self, node):
        node.inspect()
        with node.change() as machine:
            machine.clique = 4
        assert node.inspect().verdict is Verdict.HEALTHY
        node.inject("xid119")
        assert node.repair() is Reason.REPAIRED, node.message

    def test_a_tray_that_reports_no_fabric_is_faulty_at_the_first_inspection(self, node):
        with node.change() as machine:
            machine.cluster = ""
        assert [it.rule for it in node.inspect().faults] == ["fabric"] * 4

    def test_the_fence_says_what_it_costs_the_domain(self, node):
        node.inject("xid119")
        assert "keeps 17 of its 18 nodes" in node.fenced().steps[-1].summary

    def test_the_two_gpus_of_a_board_have_their_own_histories(self, node):
        node.inject("xid119", gpu=0)
        assert node.repair() is Reason.REPAIRED
        node.inject("xid119", gpu=1)
        node.inspect()
        assert (node.last_run.next_runbook, node.last_run.suspects[0].location[:7]) == ("gpu_reset", "chassis")

    @pytest.mark.parametrize(("can_drop", "share"), [(True, "87%"), (False, "57%")])
    def test_the_page_cache_does_not_fail_the_load_test(self, node, monkeypatch, can_drop, share):
        path = host.path
        monkeypatch.setattr(
            host, "path", lambda it: path("/no/such" if disk.DROP_CACHES in it and not can_drop else it)
        )
        node.inject("xid119")
        assert node.repair() is Reason.REPAIRED, node.message
        assert f"{share} of memory" in node.last_run.steps[-2].summary


@pytest.mark.parametrize(("platform", "verdict"), [("l40s", Verdict.HEALTHY), ("hgx-h100", Verdict.FAULTY)])
def test_a_fabric_that_has_not_started_is_a_fault_only_where_there_is_one(make_node, platform, verdict):
    snapshot = collect.take(make_node(platform).settings)
    snapshot.gpus[0].fabric_state = 1
    assert diagnose(snapshot, NodeHistory(), Settings()).verdict is verdict


class TestOtherVendorsModules:
    @pytest.fixture
    def node(self, make_node):
        node = make_node("aws-p5")
        node.inject("driver_mismatch")
        return node

    def test_one_in_use_stops_the_reload_before_any_module_is_unloaded(self, node):
        with node.change() as machine:
            machine.busy_modules = ["gdrdrv"]
        assert node.repair(runbook="driver_reload") is Reason.MODULE_IN_USE
        assert [it for it in node.machine.commands if it.startswith("rmmod")] == []

    def test_a_network_cards_driver_is_never_unloaded(self, node):
        (node.root / "sys/module/efa_nv_peermem/drivers/pci:efa").mkdir(parents=True)
        assert (node.repair(runbook="driver_reload"), node.truth["actions"]) == (Reason.MODULE_IN_USE, [])

    def test_one_that_could_not_be_loaded_again_stays(self, node):
        with node.change() as machine:
            machine.refusals["modinfo --field=filename gdrdrv"] = (1, "modinfo: ERROR: Module gdrdrv not found.")
        assert (node.repair(runbook="driver_reload"), node.snapshot.driver.pinned) == (Reason.MODULE_IN_USE, ["gdrdrv"])
        assert [it for it in node.machine.commands if it.startswith("rmmod")] == []

    def test_nvidia_uvm_stays_if_the_core_would_not_unload(self, node):
        node.inject("module_in_use")
        assert node.repair(runbook="driver_reload") is Reason.MODULE_IN_USE
        assert "rmmod nvidia_uvm" not in node.machine.commands


@pytest.mark.parametrize("scheduler", ["slurm", "none"])
def test_a_diskless_node_gets_its_ledger_its_fence_and_its_mig_layout_back(make_node, scheduler):
    node = make_node("diskless-h100", scheduler)
    node.inject("mig", gpu=1)
    node.inspect()
    before = node.as_found()
    node.inject("xid79")
    assert (node.repair(runbook="drain_and_reboot"), node.as_found()) == (Reason.REPAIRED, before)
    node.inject("xid79")
    node.inspect()
    assert node.last_run.next_runbook == "power_cycle"


def test_a_remap_that_is_still_pending_is_not_hidden_by_mig(node, monkeypatch):
    node.inject("mig", "xid119", "remap_pending")
    with monkeypatch.context() as patch:
        clear = nvidia_tools._clear
        patch.setattr(nvidia_tools, "_clear", lambda it, gpu: clear(it, gpu) or setattr(gpu, "remap_pending", True))
        assert (node.repair(), node.machine.gpus[3].mig_instances) == (Reason.FAULT_PERSISTS, [])
    assert node.repair(runbook="drain_and_reboot") is Reason.REPAIRED, node.message
    assert len(node.machine.gpus[3].mig_instances) == 3


class TestGpuOperator:
    @pytest.fixture
    def node(self, node, monkeypatch):
        """Fabric Manager is a process in the driver's pod, and has only the switches open."""
        read = driver.read
        monkeypatch.setattr(driver, "read", lambda timeout: [replace(next(read(timeout)), in_container=True)])
        monkeypatch.setattr(Machine, "fabric_is_up", True)
        with node.change() as machine:
            del machine.services[FABRIC_MANAGER]
            machine.processes = [Process(900, "nv-fabricmanage", [], 0, "/kubepods/x", devices=["nvidia-nvswitch0"])]
        return node

    def test_fabric_manager_is_seen_and_its_death_calls_for_a_new_pod(self, node):
        assert node.inspect().verdict is Verdict.HEALTHY
        with node.change() as machine:
            machine.processes = []
        assert node.inspect().runbook == "driver_reload"

    def test_the_switches_are_not_reset_under_it(self, node):
        node.inject("sxid_fatal")
        assert (node.repair(), node.machine.commands) == (Reason.RESET_UNSUPPORTED, [])


def test_after_a_boot_a_driver_that_a_container_builds_gets_the_boot_timeout(node, monkeypatch):
    node.inject("xid79")
    run = node.fenced(node.new_run(runbook="drain_and_reboot"))
    node.restart(run)
    take, building = collect.take, iter(range(3))

    def while_it_is_built(*arguments, **options):
        snapshot = take(*arguments, **options)
        is_built = next(building, None) is None
        return snapshot if is_built else replace(snapshot, gpus=[], driver=type(snapshot.driver)(), unread={"NVML": ""})

    monkeypatch.setattr(collect, "take", while_it_is_built)
    node.await_boot(run)
    assert "with 8 GPUs" in run.steps[-1].summary
