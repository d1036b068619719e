"""Reads the fault trace of stepfun-ai/InfiniteHBD-Trace (Apache-2.0)."""

import json
from collections import defaultdict, deque
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpu_runbooks.model.incident import PastIncident

SERVERS = 400
DAY_0 = datetime(2024, 3, 30, tzinfo=UTC)


def read_trace(file: Path) -> list[PastIncident]:
    """An end closes the oldest open fault of its node and kind."""
    records: list[PastIncident] = []
    unresolved: dict[tuple[str, str], deque[int]] = defaultdict(deque)
    for event in json.loads(file.read_text()):
        node, fault = event["node_id"], "{Class}: {Desc}".format(**event["fault_type"])
        at = DAY_0 + timedelta(seconds=round(event["event_time"] * 86400))
        if event["event_type"] == "fault_start":
            unresolved[node, fault].append(len(records))
            records.append(PastIncident(node, at, None, fault))
        else:
            place = unresolved[node, fault].popleft()
            records[place] = replace(records[place], resolved_at=at)
    return records
