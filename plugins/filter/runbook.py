"""Filters through which the roles ask Python for decisions."""

from __future__ import annotations

import re
import secrets
from typing import Any, Callable, Mapping, Sequence

from ..module_utils.actions import preconditions
from ..module_utils.lifecycle import conclusion, doctor, liveness
from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import Outcome, Run
from ..module_utils.model.runbooks import DRASTIC, is_site_runbook
from ..module_utils.model.settings import Settings
from ..module_utils.model.snapshot import Snapshot


def new_run(
    runbook: str, incident: object = None, force: bool = False, change: object = None, provider: object = None
) -> dict[str, Any]:
    run_id = secrets.token_hex(4)
    name = re.sub(r"[^A-Za-z0-9.-]+", "-", str(incident))[:40] if incident else f"manual-{run_id[:4]}"
    return Run(runbook, run_id, name, force, str(change or ""), is_guest=bool(provider)).to_dict()


def outcome(
    run: Mapping[str, Any],
    node: str,
    failure: Mapping[str, Any] | None = None,
    failed_task: str = "",
    check_mode: bool = False,
) -> dict[str, Any]:
    failure = failure or {}
    latest = Run.from_dict(failure.get("run", run))
    return conclusion.conclude(node, latest, failure, failed_task, check_mode).published()


def next_rung(inspected: Mapping[str, Any]) -> dict[str, Any]:
    runbook, fallback = conclusion.after_inspection(Outcome.from_dict(inspected))
    role = "site_runbook" if is_site_runbook(runbook) else runbook
    return {"runbook": runbook, "role": role, "is_drastic": runbook in DRASTIC, "outcome": fallback.published()}


def without_fence(concluded: Mapping[str, Any]) -> dict[str, Any]:
    return conclusion.without_fence(Outcome.from_dict(concluded)).published()


def with_spares(concluded: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, Any]:
    return conclusion.with_spares(Outcome.from_dict(concluded), result).published()


def refusal(run: Mapping[str, Any], snapshot: Mapping[str, Any], services: Sequence[str]) -> dict[str, str]:
    try:
        preconditions.require(Run.from_dict(run), Snapshot.from_dict(snapshot), Settings(services=list(services)))
    except Stop as stop:
        return {"reason": stop.reason.value, "msg": stop.message}
    return {}


def checkup(answers: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [check.to_dict() for check in doctor.Answers(**answers).checks()]


def is_silence(failure: Mapping[str, Any]) -> bool:
    return failure.get("stop_reason") == Reason.UNREACHABLE.value and liveness.is_silence(failure["msg"])


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "checkup": checkup,
            "is_silence": is_silence,
            "neighbours": liveness.neighbours,
            "new_run": new_run,
            "next_rung": next_rung,
            "outcome": outcome,
            "refusal": refusal,
            "with_spares": with_spares,
            "without_fence": without_fence,
        }
