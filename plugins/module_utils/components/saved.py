"""Snapshots from saved files. It is separate from collect.py, so that reading a file does not import NVML.

A file is read as what it is, whichever option gave it.
"""

from __future__ import annotations

import io
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Iterable, Iterator, Sequence, TextIO

from ..evidence import kernel_log, saved_log
from ..evidence.saved_log import HostLog, SavedLog
from ..model.snapshot import DcgmResult, Gpu, Snapshot
from . import registry
from .nvidia import bug_report, dcgm, dcgm_table, smi, smi_text

KERNEL_LOG, BUG_REPORT, SMI_XML, SMI_TEXT, DCGM_DIAG = "kernel-log", "bug-report", "smi-xml", "smi-text", "dcgm-diag"
_MAX_REPORT_MIB = 16
_LOG_LINE = re.compile(r"^\S*:? ?\[ *\d+\.\d+\] | kernel: |NVRM: ", re.MULTILINE)
_SIGNS = {
    BUG_REPORT: re.compile(f"^{bug_report.BEGINNING}", re.MULTILINE),
    SMI_XML: re.compile(r"^[ \t]*<nvidia_smi_log>", re.MULTILINE),
    SMI_TEXT: re.compile(
        rf"^[> ]*(?:=+{smi_text.HEADING}|GPU \w+:\w\w:\w\w\.0\s{{0,9}}\n[>\s]{{1,40}}\w)", re.MULTILINE
    ),
    DCGM_DIAG: re.compile(rf'^[> ]*{dcgm_table.HEADING.pattern}|^[ \t{{]*"DCGM (?:GPU )?Diagnostic"', re.MULTILINE),
}
_SMI_ERROR = re.compile(r"^(?:Unable to determine the device handle|Failed to initialize NVML)", re.MULTILINE)
# As pdsh prints a report.
_OF_HOSTS = re.compile(
    rf"^[\w.-]+: (?:=+{smi_text.HEADING}=|{dcgm_table.HEADING.pattern}|<nvidia_smi_log>)", re.MULTILINE
)
# Searched for first, since a pattern is too slow for every block of a log.
_REPORT_KEYWORDS = (smi_text.HEADING, "<nvidia_smi_log>", "Diagnostic")


@dataclass
class SavedFiles:
    _logs: dict[str, list[HostLog]] = field(default_factory=dict)
    _listing: smi.Listing | None = None
    _dcgm: str | None = None
    _smi_error: str = ""

    def add(self, given_as: str, stream: TextIO) -> None:
        """Raises ValueError for a file that cannot be read as anything."""
        first = stream.read(4 * saved_log.BLOCK)
        kinds, has_smi_error = _kinds_in(first), bool(_SMI_ERROR.search(first))
        may_be_report = kinds or has_smi_error or given_as not in (KERNEL_LOG, BUG_REPORT)
        # A log may be huge, so only a file that does not begin like one is read whole.
        if may_be_report and BUG_REPORT not in kinds and not _has_log_lines(first):
            text = _whole(first, iter(partial(stream.read, saved_log.BLOCK), ""))
            kinds = _kinds_in(text)
            if len(kinds) < 2 and not _has_log_lines(text):
                unrecognised = SMI_TEXT if has_smi_error else given_as
                self._add_report(kinds[0] if kinds else unrecognised, text)
                return
            first, stream = "", io.StringIO(text)
        blocks = self._without_reports(saved_log.blocks(stream, first))
        is_mixed = kinds or has_smi_error or given_as == BUG_REPORT
        (self._add_bug_report if is_mixed else self._add_log)(blocks)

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
            whole = HostLog(snapshot.log, any(it.is_conclusive for it in logs), doubt=max(it.doubt for it in logs))
            if whole.objection:
                snapshot.unread["kernel log"] = whole.objection
        if self._listing:
            _add_listing(snapshot, self._listing)
        elif self._smi_error:
            snapshot.unread["nvidia-smi"] = self._smi_error
        if self._dcgm:
            snapshot.dcgm_diagnostic = _parse_dcgm(self._dcgm, snapshot.gpus)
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
        # With a report on the GPUs, a log that does not go back to the boot leaves no doubt.
        report.log.is_conclusive |= bool(self._listing or self._dcgm)
        self._logs.setdefault(report.hostname or "", []).append(report.log)
        self._smi_error = self._smi_error or report.smi_error

    def _without_reports(self, blocks: Iterator[str]) -> Iterator[str]:
        """Reads the XML and DCGM's output that follow a log in the same file, and passes on the rest."""
        for block in blocks:
            kinds = _kinds_in(block) if any(it in block for it in _REPORT_KEYWORDS) else []
            if SMI_XML not in kinds and DCGM_DIAG not in kinds:
                yield block
                continue
            text = _whole(block, blocks)
            for kind in {SMI_XML, DCGM_DIAG}.intersection(_kinds_in(text)):
                self._add_report(kind, text if kind == SMI_XML else _without_xml(text))
            yield from saved_log.blocks(io.StringIO(_without_xml(text)))

    def _add_report(self, kind: str, text: str) -> None:
        if self._dcgm if kind == DCGM_DIAG else self._listing:
            raise ValueError("the same program's output is given twice; give only one")
        if kind == DCGM_DIAG:
            # Checked now, so that an error names this file. A later file may still say which GPUs it means.
            _parse_dcgm(text, ())
            self._dcgm = text
        else:
            self._listing = (smi.parse if kind == SMI_XML else smi_text.parse)(text)


def _parse_dcgm(text: str, gpus: Sequence[Gpu]) -> list[DcgmResult]:
    """nvidia-smi's serials in `gpus` say which GPU each of DCGM's numbers is."""
    return dcgm_table.parse(text) if dcgm_table.HEADING.search(text) else dcgm.parse_diag_json(text, {}, gpus)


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


def _kinds_in(text: str) -> list[str]:
    if _OF_HOSTS.search(text):
        raise ValueError("it has a report with a host's name before each line; give one host's, without the names")
    return [kind for kind, sign in _SIGNS.items() if sign.search(text)]


def _has_log_lines(text: str) -> bool:
    return bool(_LOG_LINE.search(_without_xml(text)))


def _without_xml(text: str) -> str:
    """It has the names of users' processes, which could pass for lines of a log."""
    before, opening, rest = text.partition("<nvidia_smi_log>")
    _, closing, after = rest.rpartition("</nvidia_smi_log>")
    return before + after * bool(closing) if opening else text


def _whole(first: str, rest: Iterable[str]) -> str:
    text = io.StringIO()
    for block in chain([first], rest):
        text.write(block)
        if text.tell() > _MAX_REPORT_MIB * 1024**2:
            raise ValueError(f"it is larger than {_MAX_REPORT_MIB} MiB, which only a log may be")
    return text.getvalue()
