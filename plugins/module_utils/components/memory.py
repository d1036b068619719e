"""The host's memory and processors: machine checks, errors of each DIMM, and memory or cores that are missing."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from typing import ClassVar, Iterator, List, Mapping

from ..base import host
from ..base.records import Record
from ..diagnosis.component import DAY, Component, Evidence, Request
from ..diagnosis.rules.rule import Rule, fault, harmless, watch
from ..model.finding import Device, Finding
from ..model.log_format import LogFormat, Role
from ..model.runbooks import RMA
from ..model.snapshot import DeviceEvent, Reading, Snapshot

# Firmware and a crash kernel take a little, and may take more after an update. One of 32 DIMMs is 3%.
_MAY_LOSE_SHARE, _MAY_LOSE_GIB = 0.025, 4
# The counter of the DIMMs that have no errors yet. It says since when a DIMM that has its first ones had none.
_OTHERS = "other DIMMs"
_REPLACE = "Replace the part, then run return_to_service."
# The firmware's report (APEI) has a section for each error.
APEI, APEI_LINE = "[Hardware Error]: ", r"(?:\{\d+\})?\[Hardware Error\]: +"
_EDAC = r"EDAC MC\d+: (?P<count>\d{{1,9}}) {} [A-Za-z -]{{0,60}}?on (?P<name>[^()]{{1,250}}) \([^()]{{0,400}}page:0x"
# The first digit of a machine check's status has the bits "valid" and "uncorrected".
_MCE = rf"(?:mce: )?{APEI_LINE}CPU (?P<name>\d+): Machine Check(?: Exception| Event)?: \w+ Bank \d+: [abef]\w{{15}}"
# From the source that names the DIMM best. One error is often logged by several.
_SOURCES = ("edac", "apei_dimm", "apei_memory", "memory_error")


@dataclass
class Dimm(Record):
    label: str
    corrected: int
    uncorrected: int


@dataclass
class Host(Record):
    # Of the NUMA nodes that have processors. A GB200 adds its GPUs' memory as others.
    gib: int
    cores: int
    # Only those with errors.
    dimms: List[Dimm] = field(default_factory=list)


class Memory(Component):
    name, title, kind = "memory", "the host's memory", "memory"
    rules: ClassVar[Mapping[str, Rule]] = {
        "dimm_uncorrected": fault(RMA, "the host's memory has had an uncorrected error", _REPLACE),
        "dimm_error_rate": fault(RMA, "corrected errors in the host's memory are rising", _REPLACE),
        "dimm_corrected": harmless("an error in the host's memory was corrected"),
        "machine_check": fault(RMA, "a processor has reported an uncorrected error", "Read the BMC's event log."),
        "old_machine_check": watch("a processor's record of an error is from before the boot", "Read the BMC's log."),
        "memory_missing": fault(RMA, "the host has lost memory", "The BMC's event log names the DIMM."),
        "cores_missing": fault(RMA, "the host has lost cores", "Read the BMC's event log."),
        "out_of_memory": harmless("the kernel has ended a process for lack of memory", "The job needs more memory."),
    }
    alerts = "edac|dimm|(node|host)(memory|cores)"
    ladder = (RMA,)
    log_formats = (
        LogFormat("edac", "EDAC MC", _EDAC.format("(?P<detail>[CU]E)")),
        LogFormat("", APEI, rf"{APEI_LINE}Error \d+, type: (?P<detail>\w+)", "apei", Role.OPENS),
        LogFormat("", APEI, rf"{APEI_LINE}fru_text: (?P<name>.*)", "apei"),
        LogFormat("apei_memory", APEI, rf"{APEI_LINE}section_type: memory error", "apei"),
        LogFormat("apei_dimm", APEI, rf"{APEI_LINE}DIMM location: (?!not present)(?P<name>.+)", "apei"),
        LogFormat("apei_processor", APEI, rf"{APEI_LINE}section_type: [\w/ ]+ processor error", "apei"),
        LogFormat("machine_check", APEI, _MCE),
        LogFormat("machine_check", APEI, rf"{APEI_LINE}(?:Uncorrected, software|System Fatal error|Deferred error)"),
        LogFormat("memory_error", "Uncorrected hardware memory", r"mce: Uncorrected hardware memory error in user"),
        LogFormat("memory_error", "recovery action for", r"(?:Memory failure:|MCE) 0x[0-9a-f]+: recovery action for"),
        LogFormat(
            "memory_error", "memory corruption", r"(?:MCE: Killing|Memory failure: 0x\w+: (?:Send|Kill)ing) .* due"
        ),
        LogFormat("machine_check", "Kernel panic - ", r"Kernel panic - not syncing: Fatal (?:local )?machine check"),
        LogFormat(
            "out_of_memory", "ut of memory", r"(?:Memory cgroup out|Out) of memory[^:]{0,40}: Kill(?:ed)? process"
        ),
    )

    def collect(self, request: Request) -> Iterator[Host]:
        system, kib = host.path("/sys/devices/system"), 0
        for node in _listed(host.read(system / "node/has_cpu")):
            kib += sum(map(int, re.findall(r"MemTotal: +(\d+)", host.read(system / f"node/node{node}/meminfo") or "")))
        threads = len(_listed(host.read(system / "cpu/cpu0/topology/thread_siblings_list"))) or 1
        found = Host(round(kib / 1024**2), math.ceil(len(_listed(host.read(system / "cpu/online"))) / threads))
        for controller in sorted(system.glob("edac/mc/mc*")):
            if host.number(controller / "ce_count") or host.number(controller / "ue_count"):
                for label in sorted(controller.glob("*/dimm_label")):
                    counts = [host.number(label.with_name(f"dimm_{kind}_count")) or 0 for kind in ("ce", "ue")]
                    found.dimms += [Dimm(host.read(label) or label.parent.name, *counts)] * any(counts)
                if unplaced := host.number(controller / "ue_noinfo_count"):
                    found.dimms.append(Dimm(f"a DIMM of {controller.name}", 0, unplaced))
        yield found

    def counters(self, seen: Evidence) -> Iterator[tuple[Device, str, int]]:
        yield self.device(_OTHERS), "corrected", 0
        for dimm in (it for found in seen.records(Host) for it in found.dimms):
            yield self.device(dimm.label), "corrected", dimm.corrected
            yield self.device(dimm.label), "uncorrected", dimm.uncorrected

    def baseline(self, seen: Evidence) -> dict[str, int]:
        (found,) = seen.records(Host)
        return {"memory_gib": found.gib, "cores": found.cores}

    def check(self, seen: Evidence) -> Iterator[Finding]:
        yield from self._uncorrected(seen)
        yield from self._corrected(seen)
        for found in seen.records(Host):
            gib, cores = (
                seen.settings.expected(it) or (seen.baseline or {}).get(it, 0) for it in ("memory_gib", "cores")
            )
            if found.gib and gib - found.gib > max(_MAY_LOSE_SHARE * gib, _MAY_LOSE_GIB):
                yield self.fire("memory_missing", self.device("capacity"), f"{found.gib} of {gib} GiB")
            if 0 < found.cores < cores:
                yield self.fire("cores_missing", self.device("processors"), f"{found.cores} of {cores}")
        for event in seen.events("out_of_memory"):
            yield self.fire("out_of_memory", self.device("capacity"), _times(event.count), event)

    def summary(self, reading: Reading, snapshot: Snapshot) -> str:
        return "".join(f"{it.gib} GiB, {it.cores} cores" for it in map(Host.from_dict, reading) if it.gib)

    def _uncorrected(self, seen: Evidence) -> Iterator[Finding]:
        logged = _best_named([it for it in seen.events(*_SOURCES) if not _is_corrected(it)])
        for event in logged:
            yield self.fire("dimm_uncorrected", self._dimm(event), event.name or "the DIMM is not named", event)
        for dimm in (it for found in seen.records(Host) for it in found.dimms):
            if count := seen.counter(self.device(dimm.label), "uncorrected").total(dimm.uncorrected):
                yield self.fire("dimm_uncorrected", self.device(dimm.label), f"{dimm.label}, {_times(count)}")
        # A processor reports a memory error too, when it reads the bad word.
        newest = max((it.last for it in logged), default=None)
        for event in seen.events("machine_check", "apei_processor"):
            if not _is_corrected(event) and (newest is None or event.last > newest + _same_error_within(seen)):
                name = f"CPU {event.name}" if event.name.isdecimal() else event.name or "the part is not named"
                # Firmware leaves records behind that the kernel prints at every boot.
                is_old = not (event.times or "Exception" in event.text or "panic" in event.text)
                yield self.fire(
                    "old_machine_check" if is_old else "machine_check", self.device("processors"), name, event
                )

    def _corrected(self, seen: Evidence) -> Iterator[Finding]:
        limit = seen.limits.dimm_errors_per_day
        for dimm in (it for found in seen.records(Host) for it in found.dimms):
            own, others = (seen.counter(self.device(it), "corrected") for it in (dimm.label, _OTHERS))
            counter = replace(own, samples=own.samples or others.samples)
            count = counter.increase(dimm.corrected, seen.snapshot.uptime, DAY, since_boot=True)
            if count >= limit:
                yield self.fire("dimm_error_rate", self.device(dimm.label), f"{dimm.label}, {count:.0f} in a day")
        for event in _best_named([it for it in seen.events(*_SOURCES) if _is_corrected(it)]):
            name, count = event.name or "the DIMM is not named", seen.repeats(event, self._dimm(event), DAY)
            if count >= limit:
                yield self.fire("dimm_error_rate", self._dimm(event), f"{name}, {count} or more in a day", event)
            else:
                yield self.fire("dimm_corrected", self._dimm(event), f"{name}, {_times(event.count)}", event)

    def _dimm(self, event: DeviceEvent) -> Device:
        return self.device(event.name or "DIMM")


def _is_corrected(event: DeviceEvent) -> bool:
    """Firmware calls an uncorrected error "recoverable" if the kernel can end the process that met it."""
    return event.detail in ("CE", "corrected", "info")


def _best_named(events: list[DeviceEvent]) -> list[DeviceEvent]:
    best = min((_SOURCES.index(it.kind) for it in events), default=0)
    return [it for it in events if it.kind == _SOURCES[best]]


def _same_error_within(seen: Evidence) -> int:
    """In a log's positions: lines, or microseconds."""
    return 200 if seen.snapshot.is_saved else 10_000_000


def _listed(ranges: str | None) -> list[int]:
    """The kernel lists numbers like "0-55,112-167"."""
    spans = (span.partition("-") for span in (ranges or "").split(",") if span)
    return [number for first, _, last in spans for number in range(int(first), int(last or first) + 1)]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
