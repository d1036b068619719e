"""Turns the results of the doctor playbook's read-only tasks into checks of what would stop a repair."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Iterator, List, Mapping, Sequence

from ..base.records import Record
from ..components.nvidia import modules
from ..evidence import services
from ..model.outcome import Reason
from ..model.runbooks import DRIVER_RELOAD, GPU_RESET, POWER_CYCLE, REBOOT, REPLACE_NODE
from ..model.snapshot import Holder, Snapshot
from .step import returned_run

Result = Mapping[str, Any]
_VOLATILE = ("tmpfs", "ramfs", "rootfs", "overlay", "aufs")
_METRIC = re.compile(r"\bDCGM_FI_\w+")
# The alerts that matter most, by what their metric's name has in every release so far.
_SIGNALS = {"GPU_TEMP": "temperature", "XID": "Xids", "REMAP_FAIL": "failed remaps"}


@dataclass
class Check(Record):
    name: str
    ok: bool
    detail: str
    # The runbooks that this would stop. Empty if it stops them all, or none.
    stops: List[str] = field(default_factory=list)
    # It passes, because repairs still work, but an operator should know.
    warning: bool = False


@dataclass
class Answers:
    """The results of the tasks, each of which may have failed or been skipped, and the settings that they depend on."""

    ping: Result
    node: Result
    scheduler: Result
    bmc: Result
    provider: Result
    exporter: Result
    scheduler_name: str
    site_units: Sequence[str]
    alert_rules: str

    def checks(self) -> Iterator[Check]:
        reached = "ping" in self.ping
        yield Check("reach", reached, "logged in and ran Python" if reached else _error_of(self.ping))
        if reached:
            yield from _node_checks(self.node)
        if "snapshot" in self.node:
            snapshot = Snapshot.from_dict(self.node["snapshot"])
            yield from (self._holders(snapshot), _modules(snapshot), _storage(self.node["ledger_filesystem"]))
        if self.scheduler.get("skipped"):
            yield Check("scheduler", False, "runbook_scheduler is not set; set it to slurm, kubernetes or none")
        elif self.scheduler.get("failed"):
            yield Check("scheduler", False, _error_of(self.scheduler))
        else:
            yield Check("scheduler", True, returned_run(self.scheduler).steps[-1].summary)
        yield from self._power()
        if not self.exporter.get("skipped"):
            yield _exporter(self.exporter.get("content", ""), self.alert_rules)

    def _holders(self, snapshot: Snapshot) -> Check:
        """What would still have the driver open once the node is drained and its monitors are stopped."""
        queried = returned_run(self.scheduler)
        if self.scheduler_name == "none":
            # Users' own processes are the node's work.
            staying = [it for it in services.unstoppable(snapshot.holders, self.site_units) if it.unit]
        elif queried.jobs or not queried.scheduler_read:
            return Check("holders", True, "not checked, since the node is not known to be idle")
        elif self.scheduler_name == "kubernetes":
            # A repair pauses the GPU Operator's pods.
            staying = [it for it in services.users(snapshot.holders, self.site_units) if not it.job]
        else:
            staying = services.unstoppable(snapshot.holders, self.site_units)
        if not staying:
            return Check("holders", True, "only services that a repair stops have the driver open")
        blocks_reset = any(it.minors and not services.is_fabric_manager(it) for it in staying)
        stops = [*[GPU_RESET] * blocks_reset, DRIVER_RELOAD, *[REBOOT] * bool(services.users(staying, self.site_units))]
        names = ", ".join(sorted({_name_of(it) for it in staying}))
        advice = "end it, or list its unit in runbook_services if it is a monitor"
        return Check("holders", False, f"{names} has the driver open; {advice}", stops)

    def _power(self) -> Iterator[Check]:
        if not self.bmc.get("skipped"):
            has_failed = bool(self.bmc.get("failed"))
            yield Check(
                "bmc", not has_failed, self.bmc.get("summary") or _error_of(self.bmc), [POWER_CYCLE] * has_failed
            )
        if self.provider.get("failed"):
            yield Check("provider", False, _error_of(self.provider), [REPLACE_NODE])
        elif not self.provider.get("skipped"):
            yield Check("provider", True, "the provider is set up to replace the node")
        elif self.bmc.get("skipped"):
            detail = (
                "no BMC or provider is known, so a dead node waits for a person; set runbook_bmc or runbook_provider"
            )
            yield Check("power", True, detail, [POWER_CYCLE], warning=True)


def _name_of(holder: Holder) -> str:
    """Without its pid, so that like nodes give the same text."""
    return f"{holder.name} (unit {holder.unit})" if holder.unit else holder.name


def _modules(snapshot: Snapshot) -> Check:
    pinned = snapshot.driver.pinned
    if not pinned:
        return Check("modules", True, "no kernel module is seen to be in use")
    detail = f"{', '.join(pinned)} could not be unloaded and loaded again, so a repair would need a reboot"
    return Check("modules", True, detail, [*[GPU_RESET] * (modules.DRM in pinned), DRIVER_RELOAD], warning=True)


def _storage(filesystem: str) -> Check:
    if filesystem not in _VOLATILE:
        return Check("storage", True, f"the ledger is on {filesystem or 'an unknown filesystem'}")
    lost = "only our own restarts keep it; mount lasting storage at /var/lib/gpu-runbooks"
    return Check("storage", True, f"the ledger is on {filesystem}, and {lost}", warning=True)


def _exporter(page: str, alert_rules: str) -> Check:
    exported, known = set(_METRIC.findall(page)), set(_METRIC.findall(alert_rules))
    if not exported:
        return Check("exporter", True, "not checked: no DCGM metrics at runbook_exporter_url")
    families = {signal: {it for it in exported if part in it} for part, signal in _SIGNALS.items()}
    unknown = [f"{min(names)} ({signal})" for signal, names in families.items() if names and known.isdisjoint(names)]
    if not unknown and families["temperature"]:
        return Check("exporter", True, "the alert rules know the exporter's names")
    problem = f"the alert rules do not know {', '.join(unknown)}" if unknown else "it exports no GPU temperature"
    return Check("exporter", False, f"{problem}; give it the counters file of the role dcgm_exporter")


def _node_checks(inspected: Result) -> Iterator[Check]:
    if inspected.get("failed"):
        yield Check(
            "sudo" if inspected.get("stop_reason") == Reason.STEP_FAILED.value else "gpus", False, _error_of(inspected)
        )
        return
    snapshot = Snapshot.from_dict(inspected["snapshot"])
    unread = dict(snapshot.unread)
    denied, no_nvml = unread.pop("device holders", None), unread.pop("NVML", None)
    yield Check("sudo", not denied, f"cannot see every process: {denied}" if denied else "sees every process")
    gpus = f"{len(snapshot.gpus)} GPUs, driver {snapshot.driver.loaded}"
    yield Check("gpus", bool(snapshot.gpus) and not no_nvml, no_nvml or gpus)
    unread.update(snapshot.gaps)
    missing = "; ".join(f"{source}: {error}" for source, error in unread.items())
    yield Check("evidence", not unread, missing or "read the kernel log, services and PCI bus")


def _error_of(result: Result) -> str:
    return " ".join(str(result.get("msg", "failed")).split())
