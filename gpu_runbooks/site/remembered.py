"""Keeps the listing of a static inventory on disk, for a command that touches no node and should answer at once."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..settings import Settings
from .fingerprint import Fingerprint
from .listing import Listing

_FORMAT = 1
# All that `Inventory` reads. The others may be secrets.
_KEPT = ("ansible_host", *(f"runbook_{it}" for it in ("aliases", "scheduler_node", "rack", "rules", "thresholds")))


def listing(settings: Settings) -> Listing:
    site = Fingerprint.of(settings)
    if not site.is_static:
        return Listing.load(settings)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gpu-runbooks")
    file = folder / f"{hashlib.sha256(repr(settings.inventory).encode()).hexdigest()[:16]}.json"
    with suppress(OSError, ValueError):
        version, digest, document = json.loads(file.read_bytes())
        if (version, digest) == (_FORMAT, site.digest):
            return Listing(document)
    found = Listing.load(settings)
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            json.dump([_FORMAT, site.digest, _without_secrets(found)], draft)
        Path(draft.name).replace(file)
    return found


def _without_secrets(found: Listing) -> dict[str, Any]:
    def kept(variables: dict[str, Any]) -> dict[str, Any]:
        return {name: variables[name] for name in _KEPT if name in variables}

    groups = {name: {**group, "vars": kept(group.get("vars", {}))} for name, group in found.document.items()}
    hosts = found.document.get("_meta", {}).get("hostvars", {})
    return {**groups, "_meta": {"hostvars": {host: kept(variables) for host, variables in hosts.items()}}}
