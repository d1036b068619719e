"""Hands an investigation's snapshot to the repair that follows it at once, so that the node is fenced sooner.

It is saved only for a fault in the kernel log, which a second reading would find again. The repair still inspects the
node before it acts.
"""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, replace

from ..base import host
from ..base.records import Record
from ..evidence import kernel_log
from ..model.settings import Settings
from ..model.snapshot import Snapshot
from .ledger import state_file

_FILE = "recent-evidence.json"
_MAX_AGE_SECONDS = 15


@dataclass
class _Evidence(Record):
    snapshot: Snapshot
    # They name the runner's incident.
    settings: Settings
    next_epoch: int


def save(snapshot: Snapshot, settings: Settings, epoch: int) -> None:
    # DCGM's health check never decides a repair.
    evidence = _Evidence(replace(snapshot, dcgm_health=None), settings, epoch + 1)
    with contextlib.suppress(OSError):
        host.write_durably(state_file(_FILE), json.dumps(evidence.to_dict()))


def take(settings: Settings, epoch: int) -> Snapshot | None:
    """The snapshot, if it is this incident's and since then there was no other run, boot or kernel message."""
    try:
        evidence = _Evidence.from_dict(json.loads(state_file(_FILE).read_bytes()))
        state_file(_FILE).unlink()
    except (OSError, ValueError, TypeError):
        return None
    snapshot = evidence.snapshot
    is_ours = (evidence.settings, evidence.next_epoch, snapshot.boot_id) == (settings, epoch, host.boot_id())
    is_recent = 0 <= host.uptime() - snapshot.uptime <= _MAX_AGE_SECONDS
    is_current = is_ours and is_recent and kernel_log.log_position(settings.probe_timeout) == snapshot.log.position
    return snapshot if is_current else None
