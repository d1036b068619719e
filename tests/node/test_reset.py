import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import reset
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import quiesce, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import state_file
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from gpu_runbooks.lab.standins.machine import Process
from tests.support.commands import contents
from tests.support.node import stops


def resets(node):
    """The indexes of the GPUs in each reset command, or None for one that names none."""
    uuids = [gpu.uuid for gpu in node.machine.gpus]
    commands = [command.split() for command in node.machine.commands if "--gpu-reset" in command]
    return [[uuids.index(uuid) for uuid in words[-1].split(",")] if "-i" in words else None for words in commands]


def test_resets_once_and_restores_everything(node):
    node.inject("xid119", "mig")
    with node.change() as machine:
        machine.gpus[3].power_limit = machine.gpus[3].last_limit = 500
    before = node.as_found()

    assert node.repair() is Reason.REPAIRED
    assert node.as_found() == before
    assert node.truth == {"in_service": True, "healthy": True, "drain_reason": None, "actions": ["reset"]}

    assert node.repair() is Reason.NO_FAULT
    assert resets(node) == [[3]]


def test_preview_names_each_step_and_changes_nothing(node):
    node.inject("xid119")
    before, run = contents(node.folder), node.new_run()
    reset.preview(run, node.settings)
    assert run.steps[-1].summary == (
        "would stop dcgm-exporter, nvidia-dcgm; turn persistence mode off on GPU 3; unload nvidia_drm; "
        "reset GPU 3 (0000:5d:00); restore the prior state"
    )
    assert contents(node.folder) == before


def test_starts_nothing_that_was_not_running(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.services["nvidia-dcgm"], machine.gpus[3].persistence = "inactive", False
        machine.modules.remove("nvidia_drm")
    before = node.as_found()
    assert node.repair() is Reason.REPAIRED
    assert node.as_found() == before


@pytest.mark.parametrize(
    ("platform", "faults", "covered", "stops_fabric_manager"),
    [
        ("hgx-h100", ["xid119", "fabric_manager_down"], [3], False),
        ("hgx-h100", ["sxid_fatal"], None, True),
        ("hgx-a100", ["xid119"], [3], False),
        ("hgx-a100", ["xid119", "fabric_manager_down"], None, False),
        ("pcie-a100", ["xid119"], [3], False),
        ("nvlink-v100", ["xid119"], [0, 1, 2, 3], False),
        ("hgx-h100", ["remap_pending"], [3], False),
    ],
)
def test_scope_follows_the_generation(make_node, platform, faults, covered, stops_fabric_manager):
    node = make_node(platform)
    node.inject(*faults)
    assert node.repair() is Reason.REPAIRED, node.message
    assert resets(node) == [covered]
    assert ("systemctl stop nvidia-fabricmanager.service" in node.machine.commands) is stops_fabric_manager
    assert node.truth["healthy"]


def test_two_faulty_gpus_share_one_reset(node):
    node.inject("xid119", gpu=0)
    node.inject("remap_pending", gpu=6)
    assert node.repair() is Reason.REPAIRED
    assert resets(node) == [[0, 6]]


def test_a_named_gpu_is_the_only_one_reset_and_another_fault_keeps_the_fence(node):
    node.inject("xid119", gpu=0)
    node.inject("xid119", gpu=5)
    assert node.repair(gpu="0") is Reason.OTHER_FAULT
    assert not node.truth["in_service"]
    assert node.repair(gpu="5") is Reason.REPAIRED
    assert resets(node) == [[0], [5]]


@pytest.mark.parametrize(
    "holder",
    [
        Process(5000, "python", [0], uid=1000),
        Process(5000, "nvidia-persiste", [1], uid=1000),
        Process(5000, "sleep", [1], 1000, "/user.slice/user-1000.slice/user@1000.service/app.slice/dcgm.service"),
        Process(5000, "exporter", [1], 0, "/system.slice/docker-4f2a.scope"),
    ],
    ids=["on another GPU", "named like a daemon", "in a user's unit", "in a container"],
)
def test_a_users_process_stops_it_before_anything_is_touched(node, holder):
    node.inject("xid119")
    with node.change() as machine:
        machine.processes.append(holder)
    assert node.repair() is Reason.DEVICE_BUSY
    assert "pid 5000" in node.message
    assert all(command.startswith("scontrol") for command in node.machine.commands)
    assert node.machine.processes == [holder]


def test_a_persistence_daemon_in_a_container_is_named(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.processes.append(Process(5000, "nvidia-persiste", [machine.gpus[3].minor], 0, "/kubepods.slice/x"))
    before = node.as_found()
    assert node.repair() is Reason.DEVICE_BUSY
    assert "nvidia-persiste (pid 5000" in node.message
    assert node.as_found() == before


def test_a_sites_monitor_is_stopped_only_when_listed(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.services["telegraf"] = "active"
    assert node.repair() is Reason.DEVICE_BUSY
    assert "unit telegraf" in node.message
    node.settings.services = ["telegraf.service"]
    assert node.repair() is Reason.REPAIRED
    assert node.machine.runs("telegraf")


@pytest.mark.parametrize(
    ("command", "status", "text", "reason"),
    [
        ("systemctl stop nvidia-dcgm", 1, "Job canceled", Reason.PREPARE_FAILED),
        ("rmmod", 1, "Module nvidia_drm is in use", Reason.PREPARE_FAILED),
        ("nvidia-smi --gpu-reset", 3, "", Reason.RESET_UNSUPPORTED),
        ("nvidia-smi --gpu-reset", 255, "GPU 00000000:5D:00.0: Not Supported", Reason.RESET_UNSUPPORTED),
        ("nvidia-smi --gpu-reset", 255, "GPU 0000:5D:00.0 is currently in use by another process.", Reason.DEVICE_BUSY),
        ("nvidia-smi --gpu-reset", 4, "Insufficient Permissions", Reason.PREPARE_FAILED),
        ("nvidia-smi --gpu-reset", 255, "Unknown Error", Reason.RESET_FAILED),
    ],
)
def test_a_failure_is_typed_and_leaves_the_node_fenced_and_restored(node, command, status, text, reason):
    node.inject("xid119", "mig")
    with node.change() as machine:
        machine.refusals[command] = (status, text)
    before = node.as_found()
    assert node.repair() is reason
    assert node.as_found() == before
    assert (node.truth["in_service"], node.truth["actions"]) == (False, [])


def test_a_reset_that_never_returns_is_given_up(node):
    node.inject("xid119")
    node.settings.command_timeout = 3
    with node.change() as machine:
        machine.delays["nvidia-smi --gpu-reset"] = 600
    assert node.repair() is Reason.RESET_TIMED_OUT
    assert node.machine.runs("nvidia-dcgm")
    assert not [command for command in node.machine.commands if "modprobe" in command or "-pm 1" in command]


def test_what_cannot_be_restored_stays_in_the_rollback_list_and_the_gpu_is_not_reset_twice(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.refusals["systemctl start nvidia-dcgm"] = (1, "Job failed")
    assert node.repair() is Reason.RESTORE_FAILED
    assert node.machine.runs("dcgm-exporter")
    assert node.repair() is Reason.RESTORE_FAILED
    with node.change() as machine:
        machine.refusals.clear()
    assert node.repair() is Reason.VALIDATED
    assert node.truth["actions"] == ["reset"]
    assert node.machine.runs("nvidia-dcgm")


@pytest.mark.parametrize("fault", ["xid79", "remap_failure", "driver_mismatch"])
@pytest.mark.parametrize("force", [False, True])
def test_a_worse_fault_is_refused_even_by_force(node, fault, force):
    node.inject("xid119", gpu=0)
    node.inject(fault)
    assert node.repair(force=force) is Reason.WRONG_RUNBOOK
    assert node.truth["actions"] == []


def test_a_pending_mig_change_is_not_applied_by_accident(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.gpus[3].mig_pending = True
    assert node.repair() is Reason.MIG_CHANGE_PENDING


def test_force_resets_the_named_gpu_of_a_healthy_node(node):
    assert node.repair(force=True, gpu="0") is Reason.REPAIRED
    assert resets(node) == [[0]]


def test_it_needs_the_lease_and_the_fence(node):
    node.inject("xid119")
    with stops(Reason.LEASE_LOST):
        node.reset(node.new_run())
    with stops(Reason.STEP_FAILED, "not fenced"):
        node.reset(node.begin())
    assert node.machine.commands == []


def test_evidence_is_on_disk_before_the_reset_erases_it(node):
    node.inject("remap_pending")
    run = node.fenced()
    node.reset(run)
    (evidence,) = state_file("evidence").glob(f"*-{run.id}-before-reset.json")
    assert '"remap_pending": true' in evidence.read_text()
    assert not node.machine.gpus[3].remap_pending
    validation.validate(run, node.settings)


def test_an_undrain_while_the_gpus_are_being_freed_stops_the_reset(node, monkeypatch):
    node.inject("xid119")
    before, free = node.as_found(), reset._quiesce
    monkeypatch.setattr(reset, "_quiesce", lambda *args: (free(*args), node.scheduler.release()))
    assert node.repair() is Reason.FENCE_LIFTED
    assert (node.truth["actions"], node.as_found()) == ([], before)


def test_a_plan_is_carried_out_once(node):
    node.inject("xid119")
    run = node.fenced()
    plan = reset.prepare(run, node.settings)
    assert [reset.perform(run, plan, node.settings) for _ in range(2)] == [True, False]
    assert node.truth["actions"] == ["reset"]


def test_a_monitor_that_its_unit_runs_in_a_container_is_stopped_with_that_unit(node, monkeypatch):
    node.inject("xid119")
    with node.change() as machine:
        machine.processes.append(Process(5000, "dcgm-exporter", [1], 0, "/system.slice/docker-4f2a.scope"))
    change = quiesce.change

    def change_and_end_the_container(*arguments):
        changed = change(*arguments)
        with node.change() as machine:
            machine.processes.clear()
        return changed

    monkeypatch.setattr(quiesce, "change", change_and_end_the_container)
    assert node.repair() is Reason.REPAIRED


def test_a_gpus_rollback_items_are_dropped_when_it_is_replaced(node):
    node.inject("xid119")
    with node.change() as machine:
        machine.refusals[f"nvidia-smi -i {machine.gpus[3].uuid} -pm 1"] = (255, "Unknown Error")
    assert node.repair() is Reason.RESTORE_FAILED
    node.reboot()
    with node.change() as machine:
        machine.gpus[3].uuid = "GPU-new"
    assert node.repair() is Reason.VALIDATED
