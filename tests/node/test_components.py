"""An invented kind of device goes through the life cycle with one class and one entry in the registry."""

import json
from dataclasses import dataclass, fields, replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import preconditions
from ansible_collections.gpu.runbooks.plugins.module_utils.base import host
from ansible_collections.gpu.runbooks.plugins.module_utils.base.records import Record
from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis import ladder
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.component import Component
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.named import RULES
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.rule import fault
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import conclusion, validation
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.ledger import load_ledger
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot
from gpu_runbooks.intake.alerts import Alert
from gpu_runbooks.model.node_report import NodeReport
from gpu_runbooks.model.signal import Fault
from tests.support.node import stops
from tests.support.released import RELEASED, read


@dataclass
class Pump(Record):
    slot: str
    state: str


class Pumps(Component):
    name, title, kind = "pumps", "Pumps", "pump"
    ladder = ("drain_and_reboot",)

    def __init__(self):
        self.rules = {
            "pump_stuck": fault("drain_and_reboot", "a pump is stuck"),
            "pump_priming": fault("quarantine", "a pump is priming")._replace(may_settle=True),
            "pump_gone": fault("quarantine", "a pump is gone"),
            "pump_cracked": fault("rma", "a pump is cracked"),
        }

    def collect(self, request):
        return [Pump(*it) for it in json.loads(host.path("/pumps").read_text()).items()]

    def baseline(self, seen):
        return [it.slot for it in seen.records(Pump)]

    def check(self, seen):
        states = dict.fromkeys(seen.baseline or (), "gone") | {it.slot: it.state for it in seen.records(Pump)}
        for slot, state in states.items() if seen.reading is not None else ():
            if state != "ok":
                yield self.fire(f"pump_{state}", self.device(slot), f"slot {slot}")

    def summary(self, reading, snapshot):
        return f"{len(reading)} pumps"


@pytest.fixture
def pumps(node, monkeypatch):
    """Registers the component, and gives a function that sets the pumps' states. None removes a pump."""
    monkeypatch.setattr(registry, "COMPONENTS", (*registry.COMPONENTS, Pumps()))

    def set_states(a="ok", b="ok"):
        (node.root / "pumps").write_text(json.dumps({slot: it for slot, it in (("a", a), ("b", b)) if it}))

    set_states()
    assert node.inspect().verdict is Verdict.HEALTHY
    return set_states


def open_faults():
    return [entry.finding.target for entry in load_ledger().history.faults]


def test_two_failed_devices_are_two_faults(node, pumps):
    pumps(a="stuck", b="stuck")
    node.inspect()
    assert open_faults() == ["pump a", "pump b"]


@pytest.mark.parametrize(("state", "runbook"), [("stuck", "drain_and_reboot"), (None, "quarantine")])
def test_a_fault_that_no_longer_shows_keeps_its_runbook(node, pumps, state, runbook):
    pumps(a=state)
    node.inspect()
    pumps()
    assert node.inspect().runbook == runbook


def test_a_device_can_be_sent_for_an_rma(node, pumps):
    pumps(a="cracked")
    run = node.begin(node.new_run(runbook="rma"))
    preconditions.require(run, node.snapshot, node.settings)
    assert (run.next_runbook, run.suspect_names) == ("rma", ["pump a"])


@pytest.mark.parametrize(("gpu_fault", "runbook"), [("xid119", "gpu_reset"), ("xid79", "drain_and_reboot")])
def test_repairing_a_gpu_leaves_a_devices_fault_open(node, pumps, gpu_fault, runbook):
    pumps(a=None)
    node.inspect()
    pumps()
    node.inject(gpu_fault)
    assert node.repair(runbook=runbook) is Reason.OTHER_FAULT
    assert open_faults() == ["pump a"]
    assert load_ledger().attempts[-1].result == Reason.REPAIRED.value, "the GPU's ladder must not escalate"
    assert node.repair(runbook="return_to_service") is Reason.RETURNED
    assert open_faults() == []


def test_a_repair_on_the_devices_ladder_closes_its_fault(node, pumps):
    pumps(a="stuck")
    run = node.fenced(node.new_run(runbook="drain_and_reboot"))
    node.restart(run)
    pumps()
    node.await_boot(run)
    validation.validate(run, node.settings)
    assert (node.truth["actions"], open_faults()) == (["reboot"], [])


@pytest.mark.parametrize(("slot", "runbook"), [("a", "quarantine"), ("b", "drain_and_reboot")])
def test_a_devices_repair_counts_against_that_device_only(node, pumps, slot, runbook):
    pumps(a="stuck")
    run = node.fenced(node.new_run(runbook="drain_and_reboot"))
    node.restart(run)
    pumps()
    node.await_boot(run)
    validation.validate(run, node.settings)
    conclusion.finish(run, Reason.REPAIRED, node.settings)
    pumps(**{slot: "stuck"})
    node.inspect()
    assert node.last_run.next_runbook == runbook


def test_a_device_that_cannot_be_sent_back_gets_no_rma_case(node, pumps):
    pumps(a="stuck")
    run = node.begin(node.new_run(runbook="rma"))
    with stops(Reason.GPU_NOT_FOUND):
        preconditions.require(run, node.snapshot, node.settings)


def test_a_fault_that_has_cleared_is_validated_without_a_reboot(node, pumps):
    pumps(a="stuck")
    node.inspect()
    pumps()
    node.repair(runbook="drain_and_reboot")
    assert (node.truth["actions"], node.truth["in_service"], open_faults()) == ([], True, [])


def test_a_device_escalates_along_its_own_ladder(node, pumps):
    pumps(a="stuck")
    assert node.repair(runbook="drain_and_reboot") is Reason.FAULT_PERSISTS
    diagnosis = node.inspect()
    assert node.last_run.next_runbook == "quarantine", "a GPU's ladder would go on to a power cycle"
    diagnosis.findings[0].ladder += ["rma"]
    assert ladder.choose(diagnosis, ["drain_and_reboot"], []) == "rma"


def test_a_site_can_override_a_components_rule(node, pumps):
    pumps(a="stuck")
    node.settings = replace(node.settings, rules={"pump_stuck": "watch"})
    assert node.inspect().verdict is Verdict.DEGRADED
    node.settings = replace(node.settings, rules={"pump_stuk": "watch"})
    with stops(Reason.BAD_SETTING, "pump_stuck"):
        node.inspect()


def test_validation_waits_for_a_device_that_may_settle(node, pumps, monkeypatch):
    node.inject("xid119")
    run = node.fenced()
    node.reset(run)
    monkeypatch.setattr(Pumps, "collect", lambda *_: [Pump("a", next(states, "ok")), Pump("b", "ok")])
    states = iter(["priming", "priming"])
    validation.validate(run, replace(node.settings, settle_timeout=30))
    assert run.validated


def test_a_forced_return_forgets_a_device_that_was_removed(node, pumps):
    pumps(b=None)
    node.inject("xid119")
    assert node.repair() is Reason.OTHER_FAULT
    assert node.repair(runbook="return_to_service") is Reason.OTHER_FAULT
    assert node.repair(runbook="return_to_service", force=True) is Reason.RETURNED
    assert load_ledger().history.baselines["pumps"] == ["a"]


def test_a_component_that_cannot_be_read_is_not_checked_and_keeps_its_baseline(node, pumps):
    (node.root / "pumps").unlink()
    diagnosis = node.inspect()
    assert (diagnosis.verdict, diagnosis.summary[:21]) == (Verdict.DEGRADED, "could not check Pumps")
    assert load_ledger().history.baselines["pumps"] == ["a", "b"]


def test_a_devices_fault_stays_open_while_its_component_cannot_be_read(node, pumps):
    pumps(a=None)
    node.inject("xid119")
    assert node.repair() is Reason.OTHER_FAULT
    (node.root / "pumps").unlink()
    assert node.repair(runbook="return_to_service") is Reason.COULD_NOT_CHECK
    assert open_faults() == ["pump a"]


def test_the_report_shows_every_component(node, pumps):
    pumps(a="stuck")
    diagnosis = node.inspect()
    report = NodeReport("gpu01", Snapshot.from_dict(node.snapshot.to_dict()), diagnosis)
    document = report.document()
    assert report.device_summaries == ["InfiniBand 2/2 up", "NVMe 2/2 up", "2015 GiB, 112 cores", "2 pumps"]
    assert document["pumps"][0] == {"slot": "a", "state": "stuck"}
    port = {"name": "mlx5_0/1", "state": "ACTIVE", "rate": "400 Gb/sec (4X NDR)", "times_down": 0, "slot": "0000:40:00"}
    assert document["infiniband"][0].items() > port.items()
    assert document["components"] == ["gpu", "network", "disk", "memory", "pcie", "filesystem", "host", "pump"]
    assert document["findings"][0]["device"] == {"kind": "pump", "id": "a"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("InfinibandRateMismatch", "network"),
        ("HostRaidDiskFailure", "disk"),
        ("HostEdacUncorrectableErrors", "memory"),
        ("NfsMountStale", "filesystem"),
        ("GpuMemoryHot", "unknown"),
        ("GpuDriverMismatch", "driver_mismatch"),
    ],
)
def test_a_component_names_its_alerts(name, expected):
    class Nodes:
        def labelled(self, labels):
            return "gpu01"

    assert Alert(status="firing", labels={"alertname": name}).signal(Nodes()).fault == expected


def test_a_released_ledgers_ports_are_infinibands_baseline():
    stored = read(RELEASED / "ledger.json")["memory"]
    assert NodeHistory.from_dict(stored).baselines == {"infiniband": {"ports": stored["ports"]}}


def test_every_component_has_names_of_its_own_and_known_faults():
    names = [*(it.name for it in fields(Snapshot)), *(it.name for it in registry.COMPONENTS)]
    rules = [*RULES, *(name for it in registry.COMPONENTS for name in it.rules)]
    assert (len(names), len(rules)) == (len(set(names)), len(set(rules)))
    assert {it.kind for it in registry.COMPONENTS if it.alerts} <= set(Fault)
