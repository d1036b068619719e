"""The risk command and its options."""

import typer

app = typer.Typer()
