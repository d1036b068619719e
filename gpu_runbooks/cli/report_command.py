"""The report command and its options."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from .options import Json, terminal_of

app = typer.Typer()


def _file(content: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Write {content} to this file, or with - to standard output.")


def _site(metavar: str, meaning: str) -> Any:
    """The settings check its value, as they do the file's."""
    return typer.Option(metavar=metavar, help=meaning, rich_help_panel="In place of the settings under `report`")


@app.command()
def report(
    context: typer.Context,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this time, or so long ago, as in 30d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, and not including it.")] = None,
    html: Annotated[str | None, _file("one page with charts")] = None,
    csv: Annotated[str | None, _file("a row for each incident")] = None,
    summary_csv: Annotated[str | None, _file("a row for each figure")] = None,
    price: Annotated[str | None, _site("AMOUNT", "Of one GPU for an hour.")] = None,
    currency: Annotated[str | None, _site("NAME", "Of the price.")] = None,
    nodes: Annotated[str | None, _site("N", "The fleet's size, if not the inventory's.")] = None,
    gpus_per_node: Annotated[str | None, _site("N", "Where the runner has not counted them.")] = None,
    blast_gpus: Annotated[str | None, _site("N", "GPUs that an imported incident stopped, its node's too.")] = None,
    time_zone: Annotated[str | None, _site("ZONE", "Of the office hours, such as Europe/Berlin.")] = None,
    office_hours: Annotated[str | None, _site("FROM-TO", "Such as 09:00-17:00.")] = None,
    office_days: Annotated[str | None, _site("DAYS", "Such as sun,mon,tue,wed,thu.")] = None,
    recurrence_window: Annotated[str | None, _site("LENGTH", "How long a repair must last, such as 7d.")] = None,
    job_gpus: Annotated[str | None, _site("N", "The size of the job whose MTTF and goodput are wanted.")] = None,
    failure_rate: Annotated[str | None, _site("RATE", "Per 1,000 node-days, if not the measured one.")] = None,
    restart_time: Annotated[str | None, _site("LENGTH", "From a failure until the job runs again.")] = None,
    checkpoint_interval: Annotated[str | None, _site("LENGTH", "Between the job's checkpoints.")] = None,
    checkpoint_write_time: Annotated[str | None, _site("LENGTH", "For which a checkpoint stops the job.")] = None,
    flops_per_token: Annotated[str | None, _site("FLOPS", "The model's, forward and backward.")] = None,
    tokens_per_second: Annotated[str | None, _site("RATE", "The whole job's, while it trains.")] = None,
    peak_flops: Annotated[str | None, _site("FLOPS", "One GPU's in a second, such as 989e12.")] = None,
    as_json: Json = False,
) -> None:
    """Say how long repairs take and what downtime costs. It covers all history unless told."""
    from . import reporting

    with terminal_of(context, as_json) as terminal:
        files = {"--html": html, "--csv": csv, "--summary-csv": summary_csv}
        reporting.report(terminal, since, until, files, context.params)
