"""Snapshots from saved files. It is separate from collect.py, so that reading a file does not import NVML.

A file is read as what it is, whichever option gave it.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Iterable, TextIO

from ..evidence import kernel_log, saved_log
from ..evidence.saved_log import HostLog, SavedLog
from ..model.snapshot import Snapshot
from . import registry
from .nvidia import bug_report, dcgm, dcgm_table, smi, smi_text

KERNEL_LOG, BUG_REPORT, SMI_XML, SMI_TEXT, DCGM_DIAG = "kernel-log", "bug-report", "smi-xml", "smi-text", "dcgm-diag"
_MAX_REPORT_MIB = 16
_LOG_LINE = re.compile(r"^\S*:? ?\[ *\d+\.\d+\] | kernel: |NVRM: ", re.MULTILINE)
# The first that the beginning of a file matches says what it is.
_SIGNS = {
    BUG_REPORT: re.compile(f"^{bug_report.BEGINNING}", re.MULTILINE),
    SMI_XML: re.compile(r"^[ \t]*<nvidia_smi_log>", re.MULTILINE),
    SMI_TEXT: re.compile(rf"^[> ]*(?:=+{smi_text.HEADING}|GPU \w+:\w\w:\w\w\.0\s*\n[> ]*\s+\w)", re.MULTILINE),
    DCGM_DIAG: re.compile(rf'^[> ]*{dcgm_table.HEADING.pattern}|^[ \t{{]*"DCGM (?:GPU )?Diagnostic"', re.MULTILINE),
}
_SMI_ERROR = re.compile(r"^(?:Unable to determine the device handle|Failed to initialize NVML)", re.MULTILINE)


@dataclass
class SavedFiles:
    _logs: dict[str, list[HostLog]] = field(default_factory=dict)
    _listing: smi.Listing | None = None
    _dcgm: str | None = None
    _is_cut_off: bool = False

    def add(self, given_as: str, stream: TextIO) -> None:
        """Raises ValueError for a file that cannot be read as anything."""
        first = stream.read(4 * saved_log.BLOCK)
        kind = next((kind for kind, sign in _SIGNS.items() if sign.search(first)), "")
        has_log, has_smi = _LOG_LINE.search(first), kind == SMI_TEXT or _SMI_ERROR.search(first)
        if kind == BUG_REPORT or (has_log and has_smi) or (given_as == BUG_REPORT and not kind):
            self._add_bug_report(saved_log.blocks(stream, first))
        elif not (kind or has_smi) and (has_log or given_as == KERNEL_LOG):
            self._add_log(saved_log.blocks(stream, first))
        elif has_log and kind and given_as == KERNEL_LOG:
            raise ValueError(f"it has more than a kernel log; save the other part by itself, for --{kind}")
        else:
            self._add_report(kind or (SMI_TEXT if has_smi else given_as), first + _rest(stream))

    def snapshots(self, node: str | None = None) -> dict[str | None, Snapshot]:
        """By host, which is None where the log names none. Of a log of several hosts, `node` chooses one."""
        machines = _by_machine(self._logs)
        if node and len(machines) > 1:
            machines = {name: logs for name, logs in machines.items() if _short(name) == _short(node)}
            if not machines:
                raise ValueError(f"the log is of several hosts, and {node} is not among them")
        if len(machines) > 1 and (self._listing or self._dcgm):
            raise ValueError("the log is of several hosts, and the other files of one; name that node too")
        return {name or None: self._snapshot(logs) for name, logs in (machines or {"": []}).items()}

    def _snapshot(self, logs: list[HostLog]) -> Snapshot:
        snapshot = Snapshot(is_saved=True)
        if logs:
            snapshot.log = kernel_log.merge(it.log for it in logs)
            whole = HostLog(snapshot.log, any(it.has_load_line for it in logs), max(it.doubt for it in logs))
            if whole.objection:
                snapshot.unread["kernel log"] = whole.objection
        if self._listing:
            _add_listing(snapshot, self._listing)
        elif self._is_cut_off:
            snapshot.unread["nvidia-smi"] = "the bug report is cut off before its output"
        if self._dcgm:
            is_table = dcgm_table.HEADING.search(self._dcgm)
            # nvidia-smi's serials say which GPU each of DCGM's numbers is.
            results = dcgm_table.parse(self._dcgm) if is_table else dcgm.parse_diag_json(self._dcgm, {}, snapshot.gpus)
            snapshot.dcgm_diagnostic = results
        return snapshot

    def _add_log(self, blocks: Iterable[str]) -> None:
        log = SavedLog(registry.log_formats())
        for block in blocks:
            if f"={smi_text.HEADING}=" in block and _SIGNS[SMI_TEXT].search(block):
                raise ValueError("it also has the output of `nvidia-smi -q`; give it with --bug-report")
            log.add(block)
        for host, found in log.finish().items():
            self._logs.setdefault(host, []).append(found)

    def _add_bug_report(self, blocks: Iterable[str]) -> None:
        report = bug_report.read(blocks, registry.log_formats())
        if report.smi:
            self._add_report(SMI_TEXT, report.smi)
        # With nvidia-smi's word on the GPUs, a log that does not go back to the boot leaves no doubt.
        report.log.has_load_line |= bool(report.smi)
        self._logs.setdefault(report.hostname or "", []).append(report.log)
        self._is_cut_off |= report.is_cut_off

    def _add_report(self, kind: str, text: str) -> None:
        if self._dcgm if kind == DCGM_DIAG else self._listing:
            raise ValueError("another file has the same program's output; give only one")
        if kind != DCGM_DIAG:
            self._listing = (smi.parse if kind == SMI_XML else smi_text.parse)(text)
            return
        self._dcgm = text or " "
        # Now, so that an error names this file.
        self._snapshot([])


def _by_machine(logs: dict[str, list[HostLog]]) -> dict[str, list[HostLog]]:
    """Joins a host's short and full name. Lines with no host are the one host's, or else stand by themselves."""
    full_names = Counter(_short(name) for name in logs if name != _short(name))
    # Two domains that differ are two hosts.
    longer = {_short(name): name for name in logs if name != _short(name) and full_names[_short(name)] == 1}
    named = {longer.get(name, name) for name in logs if name}
    longer[""] = "".join(named) if len(named) == 1 else ""
    machines: dict[str, list[HostLog]] = {}
    for name, its in logs.items():
        machines.setdefault(longer.get(name, name), []).extend(its)
    return dict(sorted(machines.items()))


def _short(name: str) -> str:
    return name if name[:1].isdecimal() else name.partition(".")[0].lower()


def _add_listing(snapshot: Snapshot, listing: smi.Listing) -> None:
    snapshot.set_gpus(listing.gpus)
    snapshot.driver.loaded, snapshot.driver.mismatch = listing.driver, listing.mismatch
    if listing.warnings:
        snapshot.gaps["all that nvidia-smi warns of"] = "; ".join(listing.warnings)
    if listing.attached > len(listing.gpus):
        snapshot.gaps["every GPU"] = f"the report lists {len(listing.gpus)} of {listing.attached}"


def _rest(stream: TextIO) -> str:
    most = _MAX_REPORT_MIB * 1024**2 - 4 * saved_log.BLOCK
    text = stream.read(most + 1)
    if len(text) > most:
        raise ValueError(f"it is larger than {_MAX_REPORT_MIB} MiB")
    return text
