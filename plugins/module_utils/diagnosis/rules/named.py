"""The GPU rules other than Xids and SXids, by the name under which runbook_rules can override each."""

from __future__ import annotations

from typing import Sequence

from ...model.finding import Finding
from ...model.runbooks import (
    DRIVER_RELOAD,
    GPU_RESET,
    PAGE_RETIREMENT,
    POWER_CAP,
    QUARANTINE,
    REBOOT,
    RMA,
    SERVICE_RESTART,
)
from .rule import HIGH, LOW, MEDIUM, Rule, fault, unexplained, watch

_INSPECT = "Inspect the GPU's heat sink, airflow and inlet temperature."

RULES: dict[str, Rule] = {
    # The driver, and GPUs that are gone.
    "driver_hang": fault(REBOOT, "the driver hangs"),
    "driver_mismatch": fault(DRIVER_RELOAD, "driver and library differ"),
    "driver_broken": fault(QUARANTINE, "driver and library differ, on disk too", "Install one driver version."),
    "driver_on_disk": watch("another driver loads at the next boot"),
    "gpu_lost": fault(REBOOT, "the driver no longer sees it"),
    "gpu_unbound": unexplained(
        "it is on the PCI bus, and no driver has it", "If that is intended, set runbook_expected_gpus."
    ),
    "gpu_count": fault(REBOOT, "a GPU is missing"),
    "fallen_off_bus": fault(REBOOT, "it fell off the bus"),
    "init_failed": fault(REBOOT, "the driver could not initialise it", confidence=MEDIUM),
    "reset_required": fault(GPU_RESET, "it answers only that it needs a reset"),
    # The runbook depends on the action that the driver asks for.
    "recovery_action": fault(GPU_RESET, "the driver asks for a recovery"),
    # Memory.
    "remap_failure": fault(RMA, "a row remap has failed"),
    "board_returned": fault(RMA, "it was given back to the cloud provider as faulty, and is here again"),
    "sram_threshold": fault(RMA, "its SRAM errors are past NVIDIA's threshold"),
    "memory_unrepairable": fault(RMA, "the driver calls its memory beyond repair"),
    "retired_pages": fault(RMA, "too many pages are retired", confidence=MEDIUM),
    "spares_exhausted": watch("a memory bank has no spare row left", "Its next error will mean an RMA."),
    "last_spare": fault(RMA, "a pending remap takes a memory bank's last spare row", confidence=MEDIUM),
    "remap_pending": fault(PAGE_RETIREMENT, "a row remap waits for a reset"),
    "retirement_pending": fault(PAGE_RETIREMENT, "a page retirement waits for a driver reload"),
    "repair_pending": fault(GPU_RESET, "a channel or TPC repair is pending"),
    "ecc_uncorrectable": fault(GPU_RESET, "uncorrected memory errors", confidence=MEDIUM),
    "ecc_contained": watch("uncorrected memory errors, each contained to one application", "Reset it when it is free."),
    # Signals read together.
    "memory_stack": fault(
        RMA, "hot, with memory errors rising and no NVLink error: a failing memory stack", confidence=MEDIUM
    )._replace(needs_deep_proof=True),
    "cooling": watch("hot, with its memory clean: a cooling problem", _INSPECT)._replace(runbook=POWER_CAP),
    "memory_subsystem": fault(
        QUARANTINE,
        "memory and NVLink errors are rising together: the memory subsystem",
        "It returns only through validation at the deep level, which has DCGM's level 3.",
        MEDIUM,
    )._replace(needs_deep_proof=True),
    "software_stall": watch(
        "its work has stopped, and its hardware is clean: a software stall",
        "Do not repair the node. Unless the job is loading or checkpointing, offer its owner a restart.",
        LOW,
    ),
    # One signal alone.
    "power_capped": watch("its power is capped", "Once it is inspected, run power_cap with runbook_lift=true.", HIGH),
    "hot": watch("it runs hot"),
    "hotter_than_peers": watch("it is hotter than its busy peers", _INSPECT),
    "slow_clock": watch("its clock is below its busy peers'", "Run health_check on the node once it is idle."),
    "slows_job": fault(
        QUARANTINE, "its clock is far below the other GPUs' of its job", "Test the node once it is idle.", MEDIUM
    ),
    "thermal_slowdown": watch("heat has slowed its clocks", _INSPECT),
    "ecc_creeping": watch("corrected memory errors keep coming, a few an hour"),
    "ecc_rate": watch("corrected memory errors are rising"),
    "nvlink_errors": watch("NVLink errors are rising"),
    "pcie_replays": watch("PCIe replays are rising", "Reseat the board if this continues."),
    "hw_slowdown": watch("its hardware has slowed its clocks"),
    "power_brake": unexplained("the server has applied its power brake", "Check the power supplies."),
    # Links.
    "nvlink": fault(GPU_RESET, "NVLinks are down")._replace(may_settle=True),
    "fabric": fault(QUARANTINE, "it has not joined the NVLink fabric")._replace(may_settle=True),
    "fabric_unhealthy": fault(QUARANTINE, "the fabric's routes to it are unhealthy", "Check the NVLink switches."),
    "fabric_degraded": watch("it has less than the fabric's full bandwidth"),
    "fabric_manager": fault(SERVICE_RESTART, "Fabric Manager does not run")._replace(may_settle=True),
    "imex": fault(SERVICE_RESTART, "IMEX does not run")._replace(may_settle=True),
    "imex_of_a_job": watch("IMEX has failed, and is not enabled", "If no prolog starts it again, start it."),
    "nvlink_domain": fault(
        QUARANTINE,
        "it is back in another NVLink domain",
        "If that is intended, run return_to_service with runbook_force=true.",
    ),
    "pcie_narrow": watch("its PCIe link is narrower than it used to be or than its peers', although it is busy"),
    # The load test.
    "load_failed": fault(GPU_RESET, "it failed the load test"),
    "load_ecc": fault(GPU_RESET, "it had uncorrected memory errors under load"),
    "load_pcie": fault(QUARANTINE, "its PCIe link stays narrow under load", "Reseat the board."),
    "load_slow_memory": fault(QUARANTINE, "its memory is far slower than its peers'", confidence=MEDIUM),
    "load_slow_nvlink": fault(QUARANTINE, "its NVLink copies are far slower than other pairs'", confidence=MEDIUM),
    "load_slow_copies": watch("it copies to or from the host far slower than its peers"),
    "load_slow_products": watch("its matrix products are far slower than its peers'"),
    "load_slow_clock": watch("its clock under load is far below its peers'"),
    # A burn-in.
    "load_throttled": fault(QUARANTINE, "heat slowed its clocks under load", _INSPECT),
    "below_peers": fault(QUARANTINE, "it falls short of its peers under load", confidence=MEDIUM),
    "nccl_failed": fault(QUARANTINE, "the NCCL test failed", "Run it again with NCCL_DEBUG=INFO."),
    # What only DCGM can tell.
    "dcgm_setup": watch("DCGM objects to the node's setup, not to a GPU"),
    "dcgm_warning": watch("DCGM warns"),
    "dcgm_health": watch(
        "DCGM's health check fails", "The fault may have cleared: DCGM reports it until restarted.", LOW
    ),
    "dcgm_reset": fault(GPU_RESET, "DCGM found an error that a reset clears"),
    "dcgm_hardware": fault(QUARANTINE, "DCGM found a hardware error", "Run NVIDIA's field diagnostic."),
    "dcgm_fabric": unexplained("DCGM finds the NVLink fabric not ready", "Read Fabric Manager's log."),
    "dcgm_imex": watch(
        "DCGM finds the IMEX domain unhealthy", "The cause may be another node: see nvidia-imex-ctl -N."
    ),
    "dcgm_performance": unexplained("it fell short of DCGM's target", "Check its power limit, clocks and cooling."),
    "dcgm_failed": unexplained("a DCGM test failed", "Read DCGM's message."),
}


def fire(name: str, subject: str, gpu: str | None, *evidence: str, more: Sequence[str] = ()) -> Finding:
    """Builds the rule's finding. `evidence` also goes into the message; `more` only into the evidence list."""
    finding = RULES[name].fire(name, subject, gpu, [*evidence, *more])
    finding.message += f" ({'; '.join(evidence)})" if evidence else ""
    return finding
