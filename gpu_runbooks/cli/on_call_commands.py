"""The options of the commands that are implemented in on_call.py."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from .fleet_commands import Comment, IncidentId, Refresh
from .terminal import Json, terminal_of

app = typer.Typer()
rollout_app = typer.Typer(no_args_is_help=True, help="Have the service roll a change through nodes.")
app.add_typer(rollout_app, name="rollout")

TakeOver = Annotated[bool, typer.Option("--take-over", help="Take over someone else's drain.")]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It shows in the scheduler and the audit trail.")]
RolloutId = Annotated[int, typer.Argument(metavar="ID", help="The rollout's ID.")]


def _order(context: typer.Context, as_json: bool, **fields: object) -> None:
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        sys.exit(on_call.order(terminal, fields))


@app.command()
def quarantine(
    context: typer.Context, node: str, reason: Reason, take_over: TakeOver = False, as_json: Json = False
) -> None:
    """Take a node out of service, faulty or not. Its jobs run on, and no repair touches it."""
    _order(context, as_json, node=node, runbook="quarantine", reason=reason, take_over=take_over)


@app.command()
def return_to_service(
    context: typer.Context,
    node: str,
    reason: Reason = "",
    force: Annotated[bool, typer.Option("--force", help="Accept a missing part, or a board with an RMA case.")] = False,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Test a node that is out of service, and release it if it passes."""
    _order(context, as_json, node=node, runbook="return_to_service", reason=reason, force=force, take_over=take_over)


@app.command()
def order(
    context: typer.Context,
    runbook: str,
    node: str,
    reason: Reason = "",
    gpu: Annotated[str | None, typer.Option(help="A UUID, PCI address or index.")] = None,
    job: Annotated[str | None, typer.Option(help="For restart_job.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="For power_cap: give the earlier limit back.")] = False,
    take_over: TakeOver = False,
    as_json: Json = False,
) -> None:
    """Run a runbook on a node, also if it is healthy. The order is the approval for that runbook alone."""
    _order(
        context, as_json, node=node, runbook=runbook, reason=reason, gpu=gpu, job=job, lift=lift, take_over=take_over
    )


@app.command()
def retry(context: typer.Context, incident: IncidentId, comment: Comment = "", as_json: Json = False) -> None:
    """Have a held incident inspect its node and go on. After a Reject, it asks for approval again."""
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        sys.exit(on_call.retry(terminal, incident, comment))


@app.command()
def handover(
    context: typer.Context,
    since: Annotated[str, typer.Option(metavar="TIME", help="A length such as 12h, or a time (UTC).")] = "12h",
    refresh: Refresh = True,
    as_json: Json = False,
) -> None:
    """Show what waits for whom, what has changed, and people's notes."""
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        on_call.hand_over(terminal, since, refreshes=refresh)


@app.command()
def note(
    context: typer.Context,
    text: str,
    node: Annotated[str | None, typer.Option(help="The node that it is about.")] = None,
    incident: Annotated[int | None, typer.Option(help="The incident that it is about.")] = None,
    as_json: Json = False,
) -> None:
    """Leave a note for the next person on call."""
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        on_call.note(terminal, text, node, incident)


@rollout_app.command("start")
def rollout_start(
    context: typer.Context,
    change: Annotated[str, typer.Argument(help="One of `changes` in the settings.")],
    nodes: Annotated[str, typer.Argument(help="An inventory group, or nodes as in gpu[01-04,07].")],
    max_nodes: Annotated[int, typer.Option(help="How many are changed at a time, after the canary.")] = 1,
    as_json: Json = False,
) -> None:
    """Start a rollout: a canary, then the free nodes, and the busy ones as they come free."""
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        on_call.start_rollout(terminal, {"change": change, "nodes": nodes, "max_nodes": max_nodes})


@rollout_app.command("show")
def rollout_show(
    context: typer.Context, rollout: Annotated[int | None, typer.Argument(metavar="[ID]")] = None, as_json: Json = False
) -> None:
    """Show the progress of the rollouts, or one with its nodes."""
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        on_call.show_rollouts(terminal, rollout)


@rollout_app.command("resume")
def rollout_resume(context: typer.Context, rollout: RolloutId, as_json: Json = False) -> None:
    """Try a stopped rollout's failed nodes again, and go on."""
    from ..engine import rollouts
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        on_call.change_rollout(terminal, rollout, rollouts.resume)


@rollout_app.command("cancel")
def rollout_cancel(context: typer.Context, rollout: RolloutId, as_json: Json = False) -> None:
    """End a rollout. A node that is draining stays fenced until it is returned to service."""
    from ..engine import rollouts
    from . import on_call

    with terminal_of(context, as_json) as terminal:
        on_call.change_rollout(terminal, rollout, rollouts.cancel)
