"""One look at a live node, outside any incident."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.base.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.rule import could_not_check
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.snapshot import Snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.repair.run import Run

from ..errors import BadInput
from ..intake.signal import Runbook
from ..settings import Settings
from ..site.executor import Executor, Follower, Play
from ..site.inventory import Inventory
from ..telemetry import historian
from .examined import Examined
from .outcomes import outcome_of


class _Keeper(Follower):
    def __init__(self) -> None:
        self.snapshot: dict[str, Any] = {}

    def on_result(self, result: Mapping[str, Any]) -> None:
        self.snapshot.update(result.get("snapshot", {}))


def look(executor: Executor, settings: Settings, inventory: Inventory, node: str) -> Examined:
    keeper = _Keeper()
    played = executor.run(Play(Runbook.INVESTIGATE, [node]), keeper)
    outcome = outcome_of(played, node, Run(Runbook.INVESTIGATE))
    if outcome.reason is Reason.BAD_SETTING:
        raise BadInput(outcome.message)
    run = outcome.run
    diagnosis = run.diagnosis or Diagnosis.of([could_not_check(outcome.message)])
    names = {name for full in (node, run.hostname or node) for name in (full, full.partition(".")[0])}
    snapshot, source = Snapshot.from_dict(keeper.snapshot), settings.prometheus
    history = historian.recall(source, inventory, node, run, snapshot, datetime.now(UTC)) if source else None
    return Examined(node, snapshot, diagnosis, run.jobs if run.scheduler_read else None, names, history)
