"""Turns the results of the doctor playbook's read-only tasks into checks of whether a repair could run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Iterator, Mapping

from ..base.records import Record
from ..model.outcome import Reason
from ..model.run import FACT
from ..model.snapshot import Snapshot


@dataclass
class Check(Record):
    name: str
    ok: bool
    detail: str


def checks(
    ping: Mapping[str, Any], inspected: Mapping[str, Any], scheduler: Mapping[str, Any], bmc: Mapping[str, Any]
) -> Iterator[Check]:
    reached = "ping" in ping
    yield Check("reach", reached, "logged in and ran Python" if reached else _error_of(ping))
    if reached:
        yield from _node_checks(inspected)
    if scheduler.get("skipped"):
        yield Check("scheduler", False, "runbook_scheduler is not set; set it to slurm, kubernetes or none")
    elif scheduler.get("failed"):
        yield Check("scheduler", False, _error_of(scheduler))
    else:
        yield Check("scheduler", True, scheduler["ansible_facts"][FACT]["steps"][-1]["summary"])
    if not bmc.get("skipped"):
        yield Check("bmc", not bmc.get("failed"), bmc.get("summary") or _error_of(bmc))


def _node_checks(inspected: Mapping[str, Any]) -> Iterator[Check]:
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


def _error_of(result: Mapping[str, Any]) -> str:
    return " ".join(str(result.get("msg", "failed")).split())
