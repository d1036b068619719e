"""Ansible passes over a task whose process it cannot start, as with a full disk or no memory, and says nothing.

That task may be the approval, the drain or a site's check. No plugin type is told of it, so the strategy is wrapped.
"""

from __future__ import annotations

import functools
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.strategy import StrategyBase


def forbid() -> None:
    """From now on such a task ends the playbook, as a kill would."""
    queue = StrategyBase._queue_task

    @functools.wraps(queue)
    def queue_or_fail(strategy: Any, host: Any, task: Any, *arguments: Any, **options: Any) -> None:
        pending = strategy._pending_results
        queue(strategy, host, task, *arguments, **options)
        if strategy._pending_results == pending:
            advice = "Check the controller's disk, memory and process limit, and run again."
            raise AnsibleError(f'Ansible could not start the task "{task.name or task.action}" for {host}. {advice}')

    StrategyBase._queue_task = queue_or_fail
