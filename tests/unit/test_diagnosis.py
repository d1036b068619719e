import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.actions import reset
from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Confidence
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu, NodeHistory, Watermark
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.runbooks import STRENGTH
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import (
    Driver,
    Ecc,
    Gpu,
    KernelEvent,
    KernelLog,
    Mig,
    Snapshot,
)
from tests.support.node import stops

PCI = "0000:3b:00"


def node(*xids, driver=None, **gpu):
    events = [KernelEvent("xid", code, PCI, qualifier, "", at, at) for at, (code, qualifier) in enumerate(xids, 1)]
    return Snapshot("boot", gpus=[Gpu(PCI, "GPU-1", 0, **gpu)], log=KernelLog(9, events), driver=driver or Driver())


def verdict(snapshot, memory=None, **settings):
    diagnosis = diagnose(snapshot, memory or NodeHistory(), Settings(**settings))
    return diagnosis.verdict.value, diagnosis.runbook


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (node(), ("healthy", None)),
        (node((13, ""), (31, ""), (43, ""), (45, "")), ("healthy", None)),
        (node((45, ""), (62, "")), ("faulty", "gpu_reset")),
        (node((119, ""), (79, ""), recovery_action=1), ("faulty", "drain_and_reboot")),
        (node((79, ""), remap_failed=True), ("faulty", "rma")),
        (node((63, ""), remap_pending=False), ("healthy", None)),
        (node((149, "nonfatal")), ("degraded", None)),
        (node((149, "fatal")), ("faulty", "gpu_reset")),
        (node((154, "1"), (154, "0")), ("healthy", None)),
        (node((154, "1"), recovery_action=0), ("healthy", None)),
        (node((154, "2")), ("faulty", "drain_and_reboot")),
        (node((175, "")), ("unknown", None)),
        (node(unread={"remap_pending": "Unknown Error"}), ("unknown", None)),
        (node(unread={"serial": "Unknown Error"}), ("healthy", None)),
        (node(needs_reset=True, unread={"mig": "reset required"}), ("faulty", "gpu_reset")),
        (node(fabric_state=3, fabric_status=0), ("healthy", None)),
        (node(fabric_state=3, fabric_status=7), ("faulty", "quarantine")),
        (node(driver=Driver("1", "2")), ("degraded", None)),
        (node(driver=Driver("1", "1", "2", mismatch=True)), ("faulty", "quarantine")),
        (node((63, "")), ("degraded", None)),
        (node(ecc_volatile=Ecc(sram_uncorrected=1)), ("faulty", "gpu_reset")),
        (node((94, ""), ecc_volatile=Ecc(dram_uncorrected=1)), ("degraded", None)),
        (node((48, ""), (172, ""), sram_threshold_exceeded=True), ("faulty", "rma")),
        (node(ecc_aggregate=Ecc(9000, 7), pages_retired=4, rows_remapped=9), ("healthy", None)),
        (node(pages_retired=63), ("faulty", "rma")),
        (node(clock_events=["gpu_idle", "sw_power_cap", "sw_thermal_slowdown"], temperature=40), ("healthy", None)),
        (node(clock_events=["sw_thermal_slowdown"], temperature=80), ("degraded", None)),
        (node(clock_events=["hw_slowdown", "hw_thermal_slowdown"]), ("degraded", "power_cap")),
        (node(clock_events=["hw_slowdown", "hw_power_brake_slowdown"]), ("faulty", None)),
        (node(pcie_generation=1, pcie_width=8), ("healthy", None)),
        (Snapshot("boot"), ("unknown", None)),
    ],
)
def test_verdicts(snapshot, expected):
    assert verdict(snapshot) == expected


def test_a_call_for_rma_outlasts_a_reboot_but_not_the_board():
    memory, sick = NodeHistory(), node((64, ""))
    memory.open(diagnose(sick, memory, Settings()).faults, sick)
    later = node()
    later.boot_id = "another"
    assert verdict(later, memory) == ("faulty", "rma")
    later.gpus[0].uuid = "GPU-2"
    assert diagnose(later, memory, Settings()).faults[0].retirable


def test_a_vgpu_with_mig_cannot_be_reset():
    snapshot = node((119, ""), vgpu_guest=True, mig=Mig(True, True))
    with stops(Reason.RESET_UNSUPPORTED):
        reset.plan_reset(Run("gpu_reset"), snapshot, diagnose(snapshot, NodeHistory(), Settings()), [])


@pytest.mark.parametrize(("utilisation", "expected"), [(0, "healthy"), (95, "degraded")])
def test_a_narrow_link_matters_only_while_the_gpu_is_busy(utilisation, expected):
    memory = NodeHistory([KnownGpu(PCI, "GPU-1", link_width=16)])
    assert verdict(node(pcie_width=4, utilisation=utilisation), memory) == (expected, None)


@pytest.mark.parametrize(
    ("snapshot", "rules", "expected"),
    [
        (node((94, "")), {"xid_94": "gpu_reset"}, ("faulty", "gpu_reset")),
        (node((109, "")), {109: "ignore"}, ("healthy", None)),
        (node((175, "")), {"xid_175": "watch"}, ("degraded", None)),
        (node((119, "")), {"xid_119": "person"}, ("unknown", None)),
        (node((119, ""), (62, "")), {"xid_119": "ignore"}, ("faulty", "gpu_reset")),
        (node(temperature=95, fan=99), {"cooling": "quarantine"}, ("faulty", "quarantine")),
    ],
)
def test_a_site_overrides_a_rule_by_its_name(snapshot, rules, expected):
    assert verdict(snapshot, rules=rules) == expected


def test_an_open_fault_goes_when_the_site_ignores_its_rule():
    memory, sick = NodeHistory(), node((109, ""))
    memory.open(diagnose(sick, memory, Settings()).faults, sick)
    assert verdict(sick, memory, rules={"xid_109": "ignore"}) == ("healthy", None)


def test_a_site_moves_a_threshold():
    assert verdict(node(temperature=80, fan=99), thresholds={"hot_celsius": "78"}) == ("degraded", "power_cap")


@pytest.mark.parametrize(
    ("settings", "saying"),
    [
        ({"rules": {"could_not_check": "ignore"}}, "no rule 'could_not_check'"),
        ({"rules": {"xid_119": "reboot"}}, "xid_119 must be one of"),
        ({"thresholds": {"hot_celcius": 80}}, "Is hot_celsius meant"),
        *(({"thresholds": {"hot_celsius": value}}, "must be a number") for value in ("warm", "nan", -1, None, True)),
    ],
)
def test_an_override_that_means_nothing_is_refused(settings, saying):
    with stops(Reason.BAD_SETTING, saying):
        verdict(node(), **settings)


@given(st.lists(st.integers(0, 200), max_size=6), st.lists(st.sampled_from([13, 31, 43, 45])))
def test_the_strongest_fault_wins_in_any_order_and_application_errors_add_nothing(codes, noise):
    alone = [diagnose(node((code, "")), NodeHistory(), Settings()).runbook for code in codes]
    together = diagnose(node(*((code, "") for code in (*noise, *codes))), NodeHistory(), Settings())
    assert together.runbook == max(filter(None, alone), key=STRENGTH.index, default=None)
    assert not (together.runbook and together.confidence is Confidence.LOW)


@pytest.mark.parametrize(("repaired_at", "since"), [(0, 3), (5, None)])
def test_a_repeated_xid_dates_from_its_first_line_unless_a_repair_came_between(repaired_at, since):
    snapshot = node()
    snapshot.log.events = [KernelEvent("xid", 119, PCI, "", "", 3, 8)]
    memory = NodeHistory(watermarks={PCI: Watermark("boot", repaired_at)})
    [finding] = diagnose(snapshot, memory, Settings()).findings
    assert (finding.logged_since, finding.logged_at) == (since, 8)
