"""Lays out the report as labelled facts and tables, for both the terminal and the HTML page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Document = Mapping[str, Any]
UNKNOWN = "-"
_LONGEST_NAME = 120
_NOT_INCIDENTS = ("false_alarms", "joined")


def length(hours: float | None) -> str:
    if hours is None:
        return UNKNOWN
    for unit, size, below in (("s", 1 / 3600, 120), ("min", 1 / 60, 120), ("h", 1, 48)):
        if (amount := round(hours / size, 1)) < below:
            return f"{amount:g} {unit}"
    return f"{hours / 24:,.1f}".removesuffix(".0") + " d"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    digits = 0 if value >= 1000 else 1 if value >= 10 else 2 if value >= 0.1 else 4
    written = f"{value:,.{digits}f}"
    return written.rstrip("0").removesuffix(".") if digits else written


def money(value: float | None, currency: str = "") -> str:
    return UNKNOWN if value is None else f"{value:,.{0 if value >= 1000 else 2}f} {currency}".rstrip()


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def counted(count: float, thing: str) -> str:
    return f"{number(count)} {thing}{'' if count == 1 else 's'}"


def moment(stamp: str) -> str:
    return stamp[:16].replace("T", " ")


def name(text: str | None, otherwise: str = UNKNOWN) -> str:
    """Shorten untrusted text to one line, without control characters such as bidirectional overrides."""
    words = " ".join("".join(char if char.isprintable() else " " for char in text or "").split())
    return words[: _LONGEST_NAME - 1] + "…" if len(words) > _LONGEST_NAME else words or otherwise


class Fact(NamedTuple):
    label: str
    value: str
    # How the value breaks down, or why it is unknown.
    note: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    # Each row's bar length: its last column as a fraction of the largest.
    bars: Sequence[float] = ()
    left_out: int = 0


def period(document: Document) -> str:
    window = document["window"]
    if not window["days"]:
        return f"Until {moment(window['until'])} UTC"
    return f"{moment(window['since'])} to {moment(window['until'])} UTC, {counted(window['days'], 'day')}"


def is_empty(document: Document) -> bool:
    """Return whether there is nothing to show: no incident, no loss, and no job figures from a given failure rate."""
    has_incidents = any(document[key] for key in ("incidents", "open_from_before", *_NOT_INCIDENTS))
    has_incidents |= bool(document["failed_jobs"]["investigated"])
    return not (has_incidents or document["lost"]["gpu_hours"] or document["job"]["mttf_hours"])


def headline(document: Document) -> list[Fact]:
    mttr, lost = document["mttr_hours"], document["lost"]
    kinds = [f"{document[it]:,} {it}" for it in ("resolved", "open", "cancelled", "observed") if document[it]]
    others = f"median {length(mttr['median'])}, p90 {length(mttr['p90'])}"
    a_day = f"{money(lost['cost_per_day'], lost['currency'])} a day"
    return [
        Fact("Incidents", f"{document['incidents']:,}", ", ".join(kinds)),
        _fact(document, "mttr_hours", "MTTR, mean", length(mttr["mean"]), others),
        _fact(
            document,
            "lost.gpu_hours_per_day",
            "GPU-hours lost",
            number(lost["gpu_hours"]),
            f"{number(lost['gpu_hours_per_day'])} a day",
        ),
        _fact(document, "lost.cost_per_day", f"Cost in {lost['currency']}", money(lost["cost"]), a_day),
    ]


def sections(document: Document) -> dict[str, list[Fact]]:
    found = {"Handling": _handling(document), "Losses": _losses(document), "Failures and goodput": _goodput(document)}
    if document["failed_jobs"]["investigated"]:
        found["Failed jobs"] = _failed_jobs(document["failed_jobs"])
    return found


def tables(document: Document, max_rows: int) -> dict[str, Table]:
    """Return the tables that have rows, by their keys in the document."""
    site = document["settings"]
    office = (
        f"By start time. Office hours: {site['office_hours']} {site['time_zone']}, {' '.join(site['office_days'])}."
    )
    shifts = [{**it, "name": it["name"].replace("_", " ")} for it in document["by_hours"] if document["incidents"]]
    found = {
        "by_phase": _phases(document),
        "by_fault": _breakdown("By fault", "Fault", document["by_fault"], max_rows),
        "by_group": _breakdown(
            "By group", "Group", document["by_group"], max_rows, "A node counts in each of its groups."
        ),
        "by_rack": _breakdown("By rack", "Rack", document["by_rack"], max_rows),
        "by_hours": _breakdown("Office hours and after hours", "Began in", shifts, max_rows, office),
        "oldest_open": _open(document, max_rows),
    }
    return {key: table for key, table in found.items() if table.rows}


def missing_tables(document: Document) -> list[str]:
    """Return a sentence for each breakdown that cannot be computed, with the reason."""
    splits = {"by_phase": "phase", "by_group": "group"}
    return [
        f"No split by {it}: {document['missing'][key]}." for key, it in splits.items() if key in document["missing"]
    ]


def _fact(document: Document, path: str, label: str, value: str, note: str = "") -> Fact:
    return Fact(label, value, document["missing"].get(path, note))


def _handling(document: Document) -> list[Fact]:
    unattended, again, signals = document["no_person"], document["recurrence"], document["signals_per_incident"]
    recurred = (
        f"{again['recurred']:,} of {counted(again['repairs'], 'repair')}, {again['same_fault']:,} with the same fault"
    )
    if again["too_recent"]:
        recurred += f"; the share leaves out {again['too_recent']:,} too recent to tell"
    others = f"median {number(signals['median'])}, most {number(signals['most'])}"
    of_the_runners = f"{unattended['resolved']:,} of the {unattended['of']:,} that the runner handled"
    joined = f"and {counted(document['joined'], 'stall')} caused by another node" if document["joined"] else ""
    facts = [
        _fact(document, "no_person.share", "Resolved unattended", percent(unattended["share"]), of_the_runners),
        Fact(f"Failed again within {counted(again['within_days'], 'day')}", percent(again["share"]), recurred),
        _fact(document, "signals_per_incident", "Signals per incident", number(signals["mean"]), others),
        Fact("False alarms, counted separately", f"{document['false_alarms']:,}", joined),
    ]
    if document["mitigated"]:
        facts.append(Fact("Only mitigated", f"{document['mitigated']:,}", "counted as resolved"))
    return facts


def _failed_jobs(jobs: Document) -> list[Fact]:
    culprit, running, queue = (jobs[f"hours_{it}"] for it in ("to_culprit", "to_running_again", "in_the_queue"))
    found = f"{jobs['with_culprit']:,} traced to a node, {jobs['requeued']:,} requeued"
    waited = f"p90 {length(running['p90'])}; the median wait in the scheduler's queue is {length(queue['median'])}"
    return [
        Fact("Jobs investigated", f"{jobs['investigated']:,}", found),
        Fact("Time to culprit, median", length(culprit["median"]), f"p90 {length(culprit['p90'])}"),
        Fact("Time to running again, median", length(running["median"]), waited),
    ]


def _losses(document: Document) -> list[Fact]:
    lost, site = document["lost"], document["settings"]
    each = f"imported incidents at {site['gpus_per_node']:,} GPUs a node" if document["imported"] else ""
    jobs = "the other GPUs of the jobs that were stopped"
    if unknown := lost["incidents_without_blast_radius"]:
        jobs = f"not known for {counted(unknown, 'imported incident')}; set report.blast_gpus"
    elif document["imported"]:
        jobs = f"assuming that an imported incident stopped {site['blast_gpus']:,} GPUs"
    return [
        Fact("GPU-hours on faulty nodes", number(lost["node_gpu_hours"]), each),
        _fact(document, "lost.blast_gpu_hours", "GPU-hours in the blast radius", number(lost["blast_gpu_hours"]), jobs),
        Fact("GPU-hours from open incidents", number(lost["open_gpu_hours"]), "included above"),
        _fact(document, "lost.cost", "Price of a GPU-hour", money(site["price"], lost["currency"])),
    ]


def _goodput(document: Document) -> list[Fact]:
    fleet, job, site = document["reliability"], document["job"], document["settings"]
    basis = f"{counted(fleet['failures'], 'failure')} in {number(fleet['node_days'])} node-days"
    path, rate = "reliability.failures_per_1000_node_days", number(fleet["failures_per_1000_node_days"])
    among = (
        "" if fleet["nodes"] else f"at least: only the {counted(fleet['nodes_counted'], 'node')} that failed are known"
    )
    of_a_node, of_the_fleet = length(fleet["node_mttf_hours"]), length(fleet["fleet_mttf_hours"])
    facts = [
        _fact(document, path, "Failures per 1,000 node-days", rate, basis),
        _fact(document, "reliability.node_mttf_hours", "MTTF of a node", of_a_node, among),
        _fact(document, "reliability.fleet_mttf_hours", "MTTF of the fleet", of_the_fleet, "between any two failures"),
    ]
    if not job["gpus"]:
        return [*facts, Fact("A job's MTTF, ETTR and MFU", UNKNOWN, "set report.job_gpus")]

    def fact(key: str, label: str, value: str, note: str) -> Fact:
        return _fact(document, f"job.{key}", label, value, note)

    def cost(key: str) -> str:
        return money(job[key], site["currency"])

    given = f", at the given rate of {number(site['failure_rate'])}" if site["failure_rate"] else ""
    often = f"{number(job['failures_per_day'])} failures a day on {counted(job['nodes'], 'node')}{given}"
    every, best = (it and it / 3600 for it in (site["checkpoint_interval"], job["best_checkpoint_interval_seconds"]))
    at_best = document["missing"].get("job.best_ettr") or percent(job["best_ettr"])
    productive, useful = "cost_per_productive_gpu_hour", "cost_per_useful_gpu_hour"
    return [
        *facts,
        fact("mttf_hours", f"MTTF of a job on {counted(job['gpus'], 'GPU')}", length(job["mttf_hours"]), often),
        fact("ettr", "Expected goodput (ETTR)", percent(job["ettr"]), f"with a checkpoint every {length(every)}"),
        fact("best_checkpoint_interval_seconds", "Best checkpoint interval", length(best), f"ETTR then: {at_best}"),
        fact("mfu", "MFU", percent(job["mfu"]), f"{percent(job['effective_mfu'])} after ETTR" if job["ettr"] else ""),
        fact(productive, "Cost of a productive GPU-hour", cost(productive), "price / ETTR"),
        fact(useful, "Cost of a useful GPU-hour", cost(useful), "price / (ETTR · MFU)"),
    ]


def _phases(document: Document) -> Table:
    phases = [] if "by_phase" in document["missing"] else document["by_phase"]
    rows = [
        (it["name"], f"{it['incidents']:,}", *map(length, it["hours"].values()), percent(it["share"])) for it in phases
    ]
    note = "Each row covers the runner's resolved incidents that went through that phase."
    note += " Imported incidents have no phases." if document["imported"] else ""
    headings = ("Phase", "Incidents", "Mean", "Median", "p90", "Share of time")
    return Table("By phase", headings, rows, note, _bars([it["share"] or 0 for it in phases]))


def _breakdown(title: str, kind: str, parts: Sequence[Document], max_rows: int, note: str = "") -> Table:
    shown, commonest = list(parts[:max_rows]), max(parts, key=lambda it: it["incidents"], default=None)
    if commonest and commonest not in shown:
        shown[-1] = commonest
    rows = [
        (
            name(it["name"], "(none)"),
            f"{it['incidents']:,}",
            f"{it['open']:,}",
            *map(length, it["mttr_hours"].values()),
            number(it["gpu_hours_lost"]),
        )
        for it in shown
    ]
    headings = (kind, "Incidents", "Open", "MTTR", "Median", "p90", "GPU-hours")
    return Table(title, headings, rows, note, _bars([it["gpu_hours_lost"] for it in shown]), len(parts) - len(shown))


def _open(document: Document, max_rows: int) -> Table:
    shown = document["oldest_open"][:max_rows]
    rows = [
        (
            name(it["node"]),
            name(it["fault"]),
            f"{it['id']}: {it['state']}" if it["id"] else "imported",
            moment(it["started_at"]),
            length(it["open_for_hours"]),
        )
        for it in shown
    ]
    headings, note = ("Node", "Fault", "Incident", "Began (UTC)", "Open for"), "Oldest first. MTTR leaves them out."
    return Table(
        "Still open", headings, rows, note, left_out=max(document["open"] + document["open_from_before"] - len(rows), 0)
    )


def _bars(values: Sequence[float]) -> list[float]:
    largest = max(values, default=0) or 1
    return [it / largest for it in values]
