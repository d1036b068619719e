"""The report command and its options."""

import typer

app = typer.Typer()
