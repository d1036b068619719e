"""The options of the commands about jobs. Each imports its code when called, to keep --help fast."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from .fleet_commands import Comment
from .terminal import Json, Latest, terminal_of

app = typer.Typer()
job_app = typer.Typer(no_args_is_help=True, help="List and answer the investigations of jobs.")
app.add_typer(job_app, name="job")

Number = Annotated[int, typer.Argument(metavar="ID", help="The investigation's ID, as `job list` shows it.")]


@app.command()
def diagnose_job(
    context: typer.Context,
    job: Annotated[str | None, typer.Argument(help="A Slurm job, or a Kubernetes one as namespace/name.")] = None,
    log: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="The job's saved output, a folder of it, or - for standard input. Repeatable."
        ),
    ] = None,
    traces: Annotated[Path | None, typer.Option(metavar="DIR", help="PyTorch's flight recorder dumps.")] = None,
    nodes: Annotated[str | None, typer.Option(metavar="HOSTLIST", help="The job's nodes, in rank order.")] = None,
    ranks_per_node: Annotated[
        int | None, typer.Option(min=1, max=10**6, metavar="N", help="If the output does not show it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Say why a job died, hangs or has slowed, and which node is to blame. Changes nothing."""
    from . import jobs

    with terminal_of(context, as_json) as terminal:
        sys.exit(jobs.diagnose(terminal, job, log or [], traces, nodes, ranks_per_node or 0))


@job_app.command("list")
def list_(context: typer.Context, limit: Latest = None, as_json: Json = False) -> None:
    """List the latest 100 investigations, oldest first."""
    from . import jobs

    with terminal_of(context, as_json) as terminal:
        jobs.list_investigations(terminal, limit)


@job_app.command()
def show(context: typer.Context, number: Number, as_json: Json = False) -> None:
    """Show one investigation with its timeline."""
    from . import jobs

    with terminal_of(context, as_json) as terminal:
        jobs.show(terminal, number)


@job_app.command()
def approve(context: typer.Context, number: Number, comment: Comment = "", as_json: Json = False) -> None:
    """Approve the job's requeue, or the test of its idle nodes."""
    from . import jobs

    with terminal_of(context, as_json) as terminal:
        jobs.decide(terminal, number, comment, grants=True)


@job_app.command()
def reject(context: typer.Context, number: Number, comment: Comment = "", as_json: Json = False) -> None:
    """Reject the job's requeue or the test. The repair of its node goes on."""
    from . import jobs

    with terminal_of(context, as_json) as terminal:
        jobs.decide(terminal, number, comment, grants=False)
