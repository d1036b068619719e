"""Takes a snapshot of a live node, reading every source in parallel under its own deadline."""

from __future__ import annotations

import time
from functools import partial
from typing import Sequence, TypeVar

from ..base import host
from ..base.probe import Probe, ProcessId, Report
from ..base.records import Record
from ..diagnosis.component import Component, Depth, Request
from ..evidence import holders, kernel_log, pci, services
from ..model.settings import Settings
from ..model.snapshot import IMEX, Driver, Gpu, KernelLog, Snapshot
from . import registry
from .nvidia import dcgm, driver, fabric, nvml, smi
from .nvidia.smi import Listing

T = TypeVar("T")


def take(
    settings: Settings, stuck_probes: Sequence[ProcessId] = (), *, dcgm_health: bool = False, depth: Depth = Depth.FULL
) -> Snapshot:
    """Reads the live node. It does not call the driver while an earlier probe is still stuck in it."""
    timeout, is_full = settings.probe_timeout, depth is Depth.FULL
    snapshot = Snapshot(
        hostname=host.read(host.path("/proc/sys/kernel/hostname")),
        system_uuid=host.read(host.path("/sys/class/dmi/id/product_uuid")),
        system_serial=host.read(host.path("/sys/class/dmi/id/product_serial")),
        asset_tag=host.read(host.path("/sys/class/dmi/id/board_asset_tag")),
        boot_id=host.boot_id(),
        taken_at=time.time(),
        uptime=host.uptime(),
        stuck_probes=[probe for probe in stuck_probes if probe.is_running()],
    )
    gpus = None if snapshot.stuck_probes else Probe(nvml.read_gpus, timeout)
    # Wait a little past nvidia-smi's own deadline, so that the probe can report the timeout.
    second = Probe(lambda: smi.read(timeout), timeout + 2) if gpus and is_full else None
    health = dcgm.ask_health(timeout) if gpus and dcgm_health else None
    formats = registry.log_formats()
    logs = {"/dev/kmsg": Probe(lambda: kernel_log.read_ring(formats), timeout)}
    if is_full:
        logs["journal"] = Probe(lambda: kernel_log.read_journal(formats), timeout)
    handles = holders.probe(timeout)
    units = Probe(lambda: services.units(settings.services, timeout), timeout)
    versions = Probe(lambda: driver.read(timeout), timeout)
    bus = Probe(pci.scan, timeout)
    request = Request(settings, depth, snapshot)
    devices = {it: Probe(partial(it.collect, request), timeout) for it in registry.COMPONENTS if it.may_hang(request)}

    def items(source: str, probe: Probe[T], errors: dict[str, str] = snapshot.unread) -> list[T]:
        report = probe.report()
        if report.error:
            errors[source] = report.error
        return report.items

    snapshot.holders = items("device holders", handles)
    _add_units(snapshot, items("services", units))
    if snapshot.services.get(IMEX) == "active" and is_full:
        answers = items("IMEX", Probe(lambda: fabric.read_imex(timeout), timeout), snapshot.gaps)
        snapshot.imex = answers[-1] if answers else None
    snapshot.driver = next(iter(items("driver versions", versions)), Driver())
    snapshot.bus = items("PCI bus", bus)
    _add_log(snapshot, {source: probe.report() for source, probe in logs.items()})
    for component in registry.COMPONENTS:
        _add_reading(
            snapshot, component, devices[component].report() if component in devices else _read(component, request)
        )
    if gpus:
        _add_gpus(snapshot, _ask_twice(gpus, timeout))
        _add_second_opinion(snapshot, items("nvidia-smi", second, snapshot.gaps) if second else [])
    else:
        snapshot.driver.hung = True
        snapshot.unread["NVML"] = f"an earlier probe (pid {snapshot.stuck_probes[0].pid}) is stuck in the driver"
    if health:
        _add_dcgm_health(snapshot, dcgm.answer(health, snapshot))
    if not snapshot.boot_id:
        snapshot.unread["boot id"] = "missing or malformed"
    return snapshot


def _read(component: Component, request: Request) -> Report[Record]:
    try:
        return Report(list(component.collect(request)))
    except (OSError, ValueError) as error:
        return Report([], str(error))


def _add_reading(snapshot: Snapshot, component: Component, report: Report[Record]) -> None:
    snapshot.readings[component.name] = [it.to_dict() for it in report.items]
    if report.error:
        snapshot.gaps[component.title] = report.error


def _add_units(snapshot: Snapshot, units: Sequence[services.Unit]) -> None:
    snapshot.services = {it.name: it.state for it in units}
    snapshot.enabled_services = [it.name for it in units if it.is_enabled]
    snapshot.dependents = {it.name: it.dependents for it in units if it.dependents}


def _ask_twice(first: Probe[nvml.Library | Gpu], timeout: float) -> Report[nvml.Library | Gpu]:
    """Retries once, because one timeout can be a slow start. A second, or an unkillable child, is a hang."""
    report = first.report()
    if not report.timed_out:
        return report
    if report.survivor and host.poll(report.survivor.is_running, lambda running: not running, timeout):
        return report
    return Probe(nvml.read_gpus, timeout).report()


def _add_gpus(snapshot: Snapshot, report: Report[nvml.Library | Gpu]) -> None:
    library = next((item for item in report.items if isinstance(item, nvml.Library)), nvml.Library(None))
    snapshot.set_gpus([item for item in report.items if isinstance(item, Gpu)])
    snapshot.driver.library = library.version
    snapshot.driver.mismatch = library.mismatch
    snapshot.driver.hung = report.timed_out
    snapshot.stuck_probes = [report.survivor] if report.survivor else []
    error = report.error or library.error
    if error:
        snapshot.unread["NVML"] = error
    else:
        snapshot.unnamed_gpus = library.count - len(snapshot.gpus)


def _add_second_opinion(snapshot: Snapshot, answers: Sequence[Listing | ProcessId]) -> None:
    """Merges nvidia-smi's readings. If NVML failed they can show a fault, but cannot prove health."""
    snapshot.stuck_probes += [it for it in answers if isinstance(it, ProcessId)]
    for second in (gpu for it in answers if isinstance(it, Listing) for gpu in it.gpus):
        gpu = snapshot.gpu(second.pci)
        if gpu:
            smi.complete(gpu, second)
        elif "NVML" in snapshot.unread:
            snapshot.gpus.append(second)


def _add_dcgm_health(snapshot: Snapshot, answer: dcgm.Answer) -> None:
    snapshot.dcgm_health = next(iter(answer.items), None)
    if answer.error:
        snapshot.gaps["DCGM"] = answer.error


def _add_log(snapshot: Snapshot, reports: dict[str, Report[KernelLog]]) -> None:
    logs = [log for report in reports.values() for log in report.items]
    snapshot.log = kernel_log.merge(logs)
    snapshot.log.gaps = [f"{source}: {report.error}" for source, report in reports.items() if report.error]
    if not logs:
        snapshot.unread["kernel log"] = "; ".join(snapshot.log.gaps)
