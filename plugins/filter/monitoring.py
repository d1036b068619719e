"""Filters through which the monitoring role asks Python what to write."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

from ..plugin_utils import monitoring


def wired_prometheus(
    text: str, jobs: Sequence[Mapping[str, Any]], rule_file: str, alertmanagers: Sequence[str]
) -> dict[str, str]:
    return monitoring.wire(text, lambda site: monitoring.for_prometheus(site, jobs, rule_file, alertmanagers))


def wired_alertmanager(text: str, routing: Mapping[str, Any]) -> dict[str, str]:
    return monitoring.wire(text, lambda site: monitoring.for_alertmanager(site, routing))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "routing": monitoring.routing,
            "wired_alertmanager": wired_alertmanager,
            "wired_prometheus": wired_prometheus,
        }
