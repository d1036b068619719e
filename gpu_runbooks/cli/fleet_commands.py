"""The commands that concern the service and the fleet guards, and their options."""

from __future__ import annotations

from typing import Annotated

import typer

from .terminal import Json, terminal_of

app = typer.Typer()
breaker_app = typer.Typer(no_args_is_help=True, help="The breakers, which stop repairs when many nodes fail together.")
app.add_typer(breaker_app, name="breaker")
database_app = typer.Typer(no_args_is_help=True, help="The database of incidents, pauses and breakers.")
app.add_typer(database_app, name="database")

IncidentId = Annotated[int, typer.Argument(metavar="ID", help="The incident.")]
Comment = Annotated[str, typer.Option(help="For the audit trail.")]
Request = Annotated[int | None, typer.Option(help="Answer only this request, and no newer one.")]
Group = Annotated[str | None, typer.Option(help="Only this inventory group.")]
Node = Annotated[str | None, typer.Option(help="Only this node.")]


@app.command()
def serve(
    context: typer.Context,
    host: Annotated[str | None, typer.Option(help="The address to listen on, in place of service.host.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="In place of service.port.")] = None,
) -> None:
    """Take alerts over HTTP and work on them. It only observes until the settings name a mode."""
    from ..settings import load
    from . import serve

    with terminal_of(context, as_json=False) as terminal:
        settings = load(terminal.config).unattended()
        serve.serve(settings, host or settings.service.host, port or settings.service.port)


@app.command()
def status(context: typer.Context, as_json: Json = False) -> None:
    """Show the mode, pauses, budgets, breakers and requests for approval."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.status(terminal)


@app.command()
def audit(
    context: typer.Context,
    incident: Annotated[int | None, typer.Option(min=1, max=2**31 - 1, help="Only this incident's.")] = None,
    node: Node = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only the latest so many.")] = None,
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
    """Grant what an incident waits for. `show` has the plan and the evidence."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.decide(terminal, incident, request, comment, grants=True)


@app.command()
def reject(
    context: typer.Context, incident: IncidentId, request: Request = None, comment: Comment = "", as_json: Json = False
) -> None:
    """Refuse what an incident waits for. Its node stays fenced."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.decide(terminal, incident, request, comment, grants=False)


@app.command()
def cancel(
    context: typer.Context, incident: IncidentId, request: Request = None, comment: Comment = "", as_json: Json = False
) -> None:
    """End an incident. An act that has begun is finished, and a fence stays."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.cancel(terminal, incident, request, comment)


@app.command()
def pause(
    context: typer.Context,
    group: Group = None,
    node: Node = None,
    until: Annotated[str | None, typer.Option(help="A length such as 4h, or a time; UTC without a zone.")] = None,
    comment: Comment = "",
    as_json: Json = False,
) -> None:
    """Stop work on the fleet, a group or a node. Signals are still stored."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.pause(terminal, group, node, until, comment)


@app.command()
def resume(
    context: typer.Context,
    group: Group = None,
    node: Node = None,
    pause: Annotated[int | None, typer.Option(help="Lift only the pause with this number.")] = None,
    comment: Comment = "",
    as_json: Json = False,
) -> None:
    """Lift your pause of the fleet, a group or a node, or the only one that it has."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.resume(terminal, group, node, pause, comment)


@breaker_app.command("reset")
def breaker_reset(
    context: typer.Context,
    rack: Annotated[str | None, typer.Option(help="Only this rack's.")] = None,
    trip: Annotated[list[int] | None, typer.Option(help="Only this trip, and no newer one. May be repeated.")] = None,
    comment: Comment = "",
    as_json: Json = False,
) -> None:
    """Close the breakers that are open, once the common cause is dealt with."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.reset_breakers(terminal, rack, trip or [], comment)


@database_app.command("new")
def database_new(context: typer.Context, comment: Comment = "", as_json: Json = False) -> None:
    """Start afresh after the database was lost. The fleet is paused until `resume`."""
    from . import control

    with terminal_of(context, as_json) as terminal:
        control.new_database(terminal, comment)
