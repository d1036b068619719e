"""Errors that PCIe's Advanced Error Reporting (AER) has for any device or port, with or without an Xid."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import ClassVar, Iterator, Mapping

from ..base import host
from ..base.records import Record
from ..diagnosis.component import HOUR, Component, Evidence, Request
from ..diagnosis.rules.rule import Rule, fault, harmless, watch
from ..evidence import pci
from ..model.finding import Device, Finding
from ..model.log_format import PCI, LogFormat
from ..model.runbooks import REBOOT
from .memory import APEI, APEI_LINE

_DEVICE = rf"[\w-]+ {PCI}: (?:AER: +|DPC: +)?"
# Linux 6.8 changed "Corrected" to "Correctable".
_SEVERITY = r"(?:Uncorrect\w+ \((?P<detail>Fatal|Non-Fatal)\)|Correct(?:ed|able))"
_CONTAINED = r"(?:unmasked )?(?P<detail>ERR_\w+|uncorrectable)(?: error)? (?:detected|received)"
_FATAL, _NOT_FATAL = ("Fatal", "fatal", "ERR_FATAL"), ("Non-Fatal", "recoverable", "ERR_NONFATAL", "uncorrectable")
_RESEAT = "If it returns after a reboot, reseat the card or its riser."


@dataclass
class Link(Record):
    """One with errors. The kernel logs only some of them."""

    slot: str
    corrected: int
    fatal: int


class Pcie(Component):
    name, title, kind = "pcie", "PCIe's error counters", "pcie"
    rules: ClassVar[Mapping[str, Rule]] = {
        "aer_fatal": fault(REBOOT, "a PCIe link has had a fatal error", _RESEAT),
        "aer_error_rate": fault(REBOOT, "corrected errors on a PCIe link are rising", _RESEAT),
        "aer_uncorrected": watch("a PCIe link has had an uncorrected error, and is up"),
        "aer_corrected": harmless("a PCIe link has corrected an error"),
    }
    ladder = (REBOOT,)
    not_accepted = ("aer_uncorrected",)
    log_formats = (
        LogFormat("aer", "PCIe Bus Error", rf"{_DEVICE}PCIe Bus Error: severity={_SEVERITY}"),
        LogFormat(
            "aer",
            "(Fatal) error ",
            rf"[\w-]+ [0-9a-f:.]+: AER: +(?:Multiple )?Uncorrect\w+ \((?P<detail>Fatal)\) error [a-z ]+:? {PCI}",
        ),
        LogFormat(
            "aer", "(Fatal) error ", rf"{_DEVICE}(?:Multiple )?Uncorrected \((?P<detail>Fatal)\) error received: id"
        ),
        # Downstream Port Containment has taken the link down.
        LogFormat("aer", "DPC: ", rf"{_DEVICE}(?:containment event, status:\w+[,:] )?{_CONTAINED}"),
        LogFormat("apei_pcie", APEI, rf"{APEI_LINE}device_id: (?P<name>[0-9a-f:]+)\.[0-7]", "apei"),
    )

    def collect(self, request: Request) -> Iterator[Link]:
        """A server has hundreds of devices, so the quick check goes by the kernel log alone."""
        for file in () if request.quick else sorted(host.path("/sys/bus/pci/devices").glob("*/aer_dev_correctable")):
            totals = (
                re.search(r"TOTAL_\w+ (\d+)", host.read(it) or "") for it in (file, file.with_name("aer_dev_fatal"))
            )
            corrected, fatal = (int(total[1]) if total else 0 for total in totals)
            if corrected or fatal:
                yield Link(pci.address(file.parent.name) or file.parent.name, corrected, fatal)

    def counters(self, seen: Evidence) -> Iterator[tuple[Device, str, int]]:
        for link in _by_slot(seen):
            yield self.device(link.slot), "corrected", link.corrected
            yield self.device(link.slot), "fatal", link.fatal

    def check(self, seen: Evidence) -> Iterator[Finding]:
        limit = seen.limits.aer_errors_per_hour
        for event in seen.events("aer", "apei_pcie"):
            device, where = self.device(event.name), f"at {event.name}"
            if event.detail in (*_FATAL, *_NOT_FATAL):
                # The firmware hands the last boot's errors to the next one.
                is_old = event.kind == "apei_pcie" and not event.times
                is_down = (event.detail in _FATAL or "DPC: " in event.text) and not is_old
                yield self.fire("aer_fatal" if is_down else "aer_uncorrected", device, where, event)
            elif (count := seen.repeats(event, device, HOUR)) >= limit:
                yield self.fire("aer_error_rate", device, f"{where}, {count} or more in an hour", event)
            else:
                yield self.fire("aer_corrected", device, where, event)
        for link in _by_slot(seen):
            device = self.device(link.slot)
            if seen.counter(device, "fatal").total(link.fatal):
                yield self.fire("aer_fatal", device, f"at {link.slot}")
            if (errors := seen.increase(device, "corrected", link.corrected, HOUR)) >= limit:
                yield self.fire("aer_error_rate", device, f"at {link.slot}, {errors:.0f} in an hour")


def _by_slot(seen: Evidence) -> list[Link]:
    """A card's functions share its link."""
    slots: dict[str, Link] = {}
    for link in seen.records(Link):
        total = slots.setdefault(link.slot, link)
        total.corrected, total.fatal = max(total.corrected, link.corrected), max(total.fatal, link.fatal)
    return list(slots.values())
