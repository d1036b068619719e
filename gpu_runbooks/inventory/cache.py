"""Detects a change in the site's Ansible files without parsing them, and caches a static inventory's listing."""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..settings import Settings
from . import ansible
from .hosts import Listing

# With any of these options set, the files alone no longer determine the inventory.
_OTHER_PLUGINS = re.compile(rb"enable_plugins|inventory_enabled|vars_plugin|vars_enabled", re.IGNORECASE)
_NAMES_A_PLUGIN = re.compile(rb"""\bplugin["']?\s*:""")
_VARIABLES = ("group_vars", "host_vars")
_FORMAT = 1
# The only variables that `plan` reads. The others are not cached, since they may be secrets.
_CACHED_VARIABLES = (
    "ansible_host",
    *(f"runbook_{it}" for it in ("aliases", "scheduler_node", "rack", "rules", "thresholds")),
)


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    # The inventory is plain files, and so stays the same for as long as the digest does.
    is_static: bool

    @classmethod
    def of(cls, settings: Settings) -> Fingerprint:
        environment = ansible.environment(settings)
        options = repr(sorted(it for it in environment.items() if it[0].startswith("ANSIBLE_"))).encode()
        usual = (environment.get("ANSIBLE_CONFIG", ""), ".", "~/.ansible.cfg", "/etc/ansible")
        configs = [it / "ansible.cfg" if it.is_dir() else it for it in (Path(name).expanduser() for name in usual)]
        try:
            options += b"".join(bytes(it.absolute()) + it.read_bytes() for it in configs if it.is_file())
            sources = [file for source in settings.inventory for file in _files(source, skipping=_VARIABLES)]
            homes = [source if source.is_dir() else source.parent for source in settings.inventory]
            variables = [file for home in homes for name in _VARIABLES for file in _files(home / name)]
            stamps = repr([(file, _stamp(file)) for file in (*sources, *variables)]).encode()
            is_static = bool(sources) and not _OTHER_PLUGINS.search(options) and all(map(_is_plain, sources))
        except OSError:
            # Ansible will say what it cannot read.
            return cls(os.urandom(16).hex(), is_static=False)
        return cls(hashlib.sha256(options + stamps * is_static).hexdigest(), is_static)


def _files(path: Path, skipping: tuple[str, ...] = ()) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = sorted(name for name in folders if name not in skipping and not name.startswith("."))
        yield from (f"{folder}/{name}" for name in sorted(names) if not name.startswith("."))


def _stamp(file: str) -> tuple[int, ...]:
    status = Path(file).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_plain(file: str) -> bool:
    """Whether the file is static: not a script, not a plugin's settings, and not encrypted, which could hide either."""
    content = Path(file).read_bytes()
    return not (os.access(file, os.X_OK) or content.startswith(b"$ANSIBLE_VAULT") or _NAMES_A_PLUGIN.search(content))


def listing(settings: Settings) -> Listing:
    """The inventory's listing, from the cache if the inventory is static and has not changed."""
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
        return {name: variables[name] for name in _CACHED_VARIABLES if name in variables}

    groups = {name: {**group, "vars": kept(group.get("vars", {}))} for name, group in found.document.items()}
    hosts = found.document.get("_meta", {}).get("hostvars", {})
    return {**groups, "_meta": {"hostvars": {host: kept(variables) for host, variables in hosts.items()}}}
