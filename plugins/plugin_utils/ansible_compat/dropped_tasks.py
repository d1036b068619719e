"""Fails the playbook when Ansible cannot start a task's process, as with a full disk or no memory.

Ansible itself skips that task silently, although it may be the approval, the drain or a site's check. No plugin type
is told of it, so this wraps a private method of the strategy. It is a guard, so it stays on in untested releases.
"""

from __future__ import annotations

import functools
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.strategy import StrategyBase

from . import versions


def install_guard() -> None:
    queue = _require(StrategyBase, "_queue_task")

    @functools.wraps(queue)
    def queue_or_fail(strategy: Any, host: Any, task: Any, *arguments: Any, **options: Any) -> None:
        pending = _require(strategy, "_pending_results")
        queue(strategy, host, task, *arguments, **options)
        if strategy._pending_results == pending:
            advice = "Check the controller's disk, memory and process limit, and run again."
            raise AnsibleError(f'Ansible could not start the task "{task.name or task.action}" for {host}. {advice}')

    StrategyBase._queue_task = queue_or_fail


def _require(strategy: Any, name: str) -> Any:
    if not hasattr(strategy, name):
        raise AnsibleError(
            f"gpu.runbooks refuses to run on ansible-core {versions.installed()}, which has no StrategyBase.{name}: "
            "a task that Ansible fails to start, such as the drain, would be skipped unnoticed. "
            f"Install ansible-core {versions.OLDEST} to {versions.NEWEST}, or a newer gpu.runbooks."
        )
    return getattr(strategy, name)
