"""The risk command and its options."""

from __future__ import annotations

from typing import Annotated

import typer

from .options import Json, terminal_of

app = typer.Typer()


@app.command()
def risk(
    context: typer.Context,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Rank as of this time; a time without a zone is UTC.")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, max=10**9, help="Show this many nodes. Default: 20, or all with --json.")
    ] = None,
    group: Annotated[str | None, typer.Option(help="Only this inventory group.")] = None,
    lemons: Annotated[
        bool, typer.Option("--lemons", help="Only nodes that fail more often than chance explains.")
    ] = False,
    names: Annotated[
        bool, typer.Option("--names", help="Only the names of inventory nodes that are not down, for --limit @FILE.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Rank the nodes by their chance of failing within a week, with reasons. Touches no node."""
    from . import risk_list

    with terminal_of(context, as_json) as terminal:
        risk_list.show(terminal, at, risk_list.Selection(top, group, lemons, names))
