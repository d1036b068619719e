"""An acceptance report for people."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import Iterable, Iterator, Sequence

from ...module_utils.evidence.load.measured import GpuUnderLoad, Soak
from .reports import Report

_MARKUP = re.compile(r"[\\`*\[\]<>|&~#]|(?<![^\W_])_|_(?![^\W_])")


def render(report: Report) -> str:
    facts = [
        ("Run", f"{report.run}, burn-in {report.burn_ins} of this node"),
        ("Written", report.written_at),
        ("First seen", report.first_seen_at),
        ("In service", report.in_service_at or "not yet"),
        ("From first seen to in service", duration(report.seconds_to_service)),
        ("Server's serial", report.soak and report.soak.system_serial),
        ("Driver", report.soak and report.soak.driver),
    ]
    parts = [
        f"# Burn-in of {_text(report.node)}: {report.verdict}",
        _text(report.message),
        _list(f"{name}: {value}" for name, value in facts if value),
        "## Findings",
        _list(f"{it.verdict.value}: {it.message}. {it.advice}" for it in report.findings) or "None on the node itself.",
        *(_measurements(report.soak) if report.soak else ["## Load", "The long load was not completed."]),
        "## Account",
        _list(report.account),
    ]
    return "\n\n".join(parts) + "\n"


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else str(timedelta(seconds=round(seconds)))


def _measurements(soak: Soak) -> Iterator[str]:
    yield "## Boards"
    yield _table(
        ("GPU", "PCI address", "Model", "Serial", "UUID", "VBIOS", "Power limit, W"),
        [(it.index, it.pci, it.name, it.serial, it.uuid, it.vbios, it.power_limit_watts) for it in soak.gpus],
    )
    yield "## Load"
    yield (
        f"It lasted {duration(soak.seconds)}, with {soak.readings} reading{'s' * (soak.readings != 1)}. "
        "Temperatures are the highest, clock and power the medians."
    )
    speeds = ("Memory, GB/s", "Up, GB/s", "Down, GB/s")
    yield _table(
        ("GPU", "Rounds", *speeds, "Clock, MHz", "Power, W", "Core, C", "Memory, C", "Clock events", "New errors"),
        [_under_load(gpu) for gpu in soak.gpus],
    )
    yield "## NCCL"
    yield _text(f"{soak.nccl.status.value.replace('_', ' ').capitalize()}: {soak.nccl.detail}.")
    yield "## Other nodes"
    if soak.other_nodes:
        yield _table(
            ("Measure", "This node", "Median of peers", "Peers", "Result"),
            [
                (f"{it.measure}, {it.unit}", it.own, it.usual, it.peers, "falls short" if it.falls_short else "passed")
                for it in soak.other_nodes
            ],
        )
    else:
        why = "it did not get that far" if soak.other_nodes is None else "no like node was in the run or the reports"
        yield f"Not compared: {why}."


def _under_load(gpu: GpuUnderLoad) -> Sequence[object]:
    errors = ", ".join(f"{name} {count}" for name, count in gpu.new_errors.items() if count)
    return (
        *(gpu.index, gpu.rounds, gpu.memory_speed, gpu.upload_speed, gpu.download_speed, gpu.sm_clock, gpu.power_watts),
        *(gpu.temperature, gpu.memory_temperature, ", ".join(gpu.clock_events) or "none"),
        errors or ("none" if gpu.new_errors else None),
    )


def _table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.0f}" if isinstance(value, float) else _text(str(value))


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _text(text: str) -> str:
    """A drain's reason or a log line may hold anything."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
