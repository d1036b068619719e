"""Packs the evidence for an RMA into one file on the node. What cannot be collected is listed as missing."""

from __future__ import annotations

import json
import tarfile
import tempfile
from pathlib import Path

from ..base import host
from ..components.nvidia import dcgm, driver
from ..lifecycle import lease
from ..lifecycle.ledger import load_ledger, state_file
from ..model.run import Run
from ..model.settings import Settings
from ..model.snapshot import Snapshot

_EVIDENCE_FILES = 20
_BUG_REPORT_SECONDS = 600


def pack(run: Run, snapshot: Snapshot, settings: Settings) -> tuple[Path, list[str]]:
    """The file, and what is missing from it."""
    lease.confirm(run, settings)
    bundle = state_file("rma-evidence.tar")
    with tempfile.TemporaryDirectory(dir=state_file("")) as name, tarfile.open(bundle, "w") as archive:
        folder = Path(name)
        missing = _gather(folder, snapshot, settings)
        # From the ledger's backup, if someone has removed the file.
        (folder / "ledger.json").write_text(json.dumps(load_ledger().to_dict(), indent=1))
        for file in (*sorted(folder.iterdir()), *state_file("").glob("restarts.log")):
            archive.add(file, file.name)
        for file in sorted(state_file("evidence").glob("*.json"))[-_EVIDENCE_FILES:]:
            archive.add(file, f"evidence/{file.name}")
    return bundle, missing


def _gather(folder: Path, snapshot: Snapshot, settings: Settings) -> list[str]:
    missing = _save_output(folder / "dmesg.txt", host.run(["dmesg"], settings.probe_timeout))
    if snapshot.driver.hung:
        return [*missing, "nvidia-smi, nvidia-bug-report and DCGM, because the driver hangs"]
    missing += _save_output(folder / "nvidia-smi.txt", driver.run(["nvidia-smi", "-q"], settings.probe_timeout))
    missing += _bug_report(folder)
    answer = dcgm.answer(dcgm.ask_diagnostic(1, settings.command_timeout), snapshot) if settings.dcgm else None
    for results in answer.items if answer else ():
        (folder / "dcgm-level-1.json").write_text(json.dumps([it.to_dict() for it in results], indent=1))
    return [*missing, *([f"DCGM's diagnostic: {answer.error}"] if answer and answer.error else [])]


def _save_output(file: Path, command: host.Command) -> list[str]:
    """Save a command's output even if it failed, as it often does on a faulty GPU. Returns what is missing."""
    if command.output:
        file.write_text(command.output, encoding="utf-8")
    return [] if command.output else [command.complaint]


def _bug_report(folder: Path) -> list[str]:
    root = driver.find_root()
    with tempfile.TemporaryDirectory(dir=root / "tmp" if root else folder) as name:
        target = Path("/", Path(name).relative_to(root or "/"), "nvidia-bug-report.log")
        argv = ["nvidia-bug-report.sh", "--safe-mode", "--output-file", str(target)]
        command = driver.run(argv, _BUG_REPORT_SECONDS, kill_group=True)
        reports = list(Path(name).iterdir())
        for report in reports:
            (folder / report.name).write_bytes(report.read_bytes())
    return [] if reports and command.ok else [command.complaint]
