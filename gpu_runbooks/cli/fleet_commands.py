"""The options of `serve` and of the fleet control commands, which are implemented in control.py."""

from __future__ import annotations

from typing import Annotated

import typer

from .terminal import Json, Latest, terminal_of

app = typer.Typer()
breaker_app = typer.Typer(no_args_is_help=True, help="The breakers, which stop repairs when many nodes fail together.")
app.add_typer(breaker_app, name="breaker")
database_app = typer.Typer(no_args_is_help=True, help="The database of incidents, pauses and breakers.")
app.add_typer(database_app, name="database")

IncidentId = Annotated[int, typer.Argument(metavar="ID", help="The incident's ID.")]
Comment = Annotated[str, typer.Option(help="A comment for the audit trail.")]
Request = Annotated[int | None, typer.Option(help="Act only if this is still the pending approval request.")]
Refresh = Annotated[bool, typer.Option(help="Ask the scheduler now, or show what it said last.")]
Group = Annotated[str | None, typer.Option(help="Only this inventory group.")]
Node = Annotated[str | None, typer.Option(help="Only this node.")]


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[str | None, typer.Option(help="Address to listen on. Overrides service.host.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Port. Overrides service.port.")] = None,
) -> None:
    """Run the service: webhook, API and console. It repairs nothing until the settings set a mode."""
    from ..settings import load
    from . import serve

    with terminal_of(context, as_json=False) as terminal:
        settings = load(terminal.config).unattended()
        serve.serve(settings, host or settings.service.host, port or settings.service.port)


@app.command()
def status(context: typer.Context, refresh: Refresh = True, as_json: Json = False) -> None:
    """Show the modes, every node that is out, pauses, budgets, breakers and requests for approval."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.status(terminal, refreshes=refresh)


@app.command()
def audit(
    context: typer.Context,
    incident: Annotated[int | None, typer.Option(min=1, max=2**31 - 1, help="Only this incident.")] = None,
    node: Node = None,
    limit: Latest = None,
    as_json: Json = False,
) -> None:
    """List every decision and who made it, oldest first."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.audit(terminal, incident, node, limit)


@app.command()
def approve(
    context: typer.Context, incident: IncidentId, request: Request = None, comment: Comment = "", as_json: Json = False
) -> None:
    """Approve an incident's pending repair. `show` prints the plan and the evidence."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.decide(terminal, incident, request, comment, grants=True)


@app.command()
def reject(
    context: typer.Context, incident: IncidentId, request: Request = None, comment: Comment = "", as_json: Json = False
) -> None:
    """Reject an incident's pending repair. A fenced node stays fenced."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.decide(terminal, incident, request, comment, grants=False)


@app.command()
def cancel(
    context: typer.Context, incident: IncidentId, request: Request = None, comment: Comment = "", as_json: Json = False
) -> None:
    """Cancel an incident. A repair action that has started finishes, and a fenced node stays fenced."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.cancel(terminal, incident, request, comment)


@app.command()
def pause(
    context: typer.Context,
    group: Group = None,
    node: Node = None,
    until: Annotated[str | None, typer.Option(help="A duration such as 4h, or a time (default zone: UTC).")] = None,
    comment: Comment = "",
    as_json: Json = False,
) -> None:
    """Pause automation for the fleet, a group or a node. Alerts are still recorded."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.pause(terminal, group, node, until, comment)


@app.command()
def resume(
    context: typer.Context,
    group: Group = None,
    node: Node = None,
    pause: Annotated[int | None, typer.Option(help="End only the pause with this ID.")] = None,
    comment: Comment = "",
    as_json: Json = False,
) -> None:
    """End a pause of the fleet, a group or a node: your own, or else the only one."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.resume(terminal, group, node, pause, comment)


@breaker_app.command("reset")
def breaker_reset(
    context: typer.Context,
    rack: Annotated[str | None, typer.Option(help="Only this rack's breaker.")] = None,
    trip: Annotated[list[int] | None, typer.Option(help="Reset only the trip with this ID. Repeatable.")] = None,
    comment: Comment = "",
    as_json: Json = False,
) -> None:
    """Reset open breakers, after you have dealt with the common cause of the failures."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.reset_breakers(terminal, rack, trip or [], comment)


@database_app.command("new")
def database_new(context: typer.Context, comment: Comment = "", as_json: Json = False) -> None:
    """Create an empty database after the old one was lost. The fleet is paused until `resume`."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.new_database(terminal, comment)


@database_app.command("move")
def database_move(context: typer.Context, as_json: Json = False) -> None:
    """Move everything from SQLite to the PostgreSQL database that the settings name. Stop the service first."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.move_database(terminal)
