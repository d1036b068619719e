"""A speed-up: loads in Ansible's main process what the worker of every task would otherwise load again."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
from pathlib import Path

from ansible.plugins import loader

from ...module_utils.base import records
from ...module_utils.model.outcome import Stop
from . import fast_module, versions

_PLUGINS = Path(__file__).parents[2]
_PACKAGE = __name__.rsplit(".", 3)[0]


@functools.lru_cache(maxsize=None)
def for_workers() -> None:
    if not versions.is_tested():
        return
    for plugins, name in (
        *((loader.connection_loader, it) for it in ("ssh", "local")),
        *((loader.shell_loader, "sh"), (loader.become_loader, "sudo")),
    ):
        plugins.get(name, class_only=True)
    loader.filter_loader.get("gpu.runbooks.outcome")
    loader.test_loader.get("defined")
    # The step that needs pynvml says so if it is missing.
    with contextlib.suppress(Stop):
        fast_module.library()
        for file in _PLUGINS.glob("modules/*.py"):
            importlib.import_module(f"{_PACKAGE}.modules.{file.stem}")
    records.prepare_loaders()
    # Otherwise a worker's first garbage collection would copy every memory page.
    gc.freeze()
