"""The commands and their options. Each imports its work when called, so that --help stays quick."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from . import fleet_commands, report_command, risk_command
from .options import Json, terminal_of

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
lab_app = typer.Typer(no_args_is_help=True, help="A simulated fleet, on which the playbooks run unchanged.")
rma_app = typer.Typer(no_args_is_help=True, help="The RMA cases that the rma runbook has built.")

Payload = Annotated[str, typer.Argument(help="A diagnosis payload or webhook body, or - for standard input.")]
About = Annotated[str | None, typer.Option("--node", help="The node, for a body that names none.")]
Board = Annotated[str, typer.Argument(help="The board's serial, as `rma list` shows it.")]
PastIncidents = Annotated[str, typer.Argument(help="Past incidents as CSV or JSON Lines, or - for standard input.")]
LabFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The lab's folder.")]


def _saved(source: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Saved output of {source}, or - for standard input.")


@app.callback()
def _options(
    config: Annotated[
        Path | None, typer.Option(envvar="GPU_RUNBOOKS_CONFIG", metavar="FILE", help="The settings file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Repair failed GPUs safely: diagnose, fence, drain, act, validate, release."""


@app.command()
def demo(
    context: typer.Context,
    serve: Annotated[bool, typer.Option("--serve", help="Open the console on a lab where faults keep coming.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="For --serve, on 127.0.0.1.")] = 9481,
    as_json: Json = False,
) -> None:
    """See a repair, a false alarm and a held node on a throw-away lab."""
    with terminal_of(context, as_json) as terminal:
        if serve:
            from . import live_demo

            live_demo.serve(terminal, port)
        else:
            from . import tour

            sys.exit(tour.give(terminal))


@app.command()
def doctor(
    context: typer.Context,
    nodes: Annotated[list[str] | None, typer.Argument(help="Only these nodes.")] = None,
    as_json: Json = False,
) -> None:
    """Check that Ansible can log in, become root, read the GPUs and ask the scheduler. Changes nothing."""
    from . import checkup

    with terminal_of(context, as_json) as terminal:
        sys.exit(checkup.doctor(terminal, nodes or []))


@app.command()
def diagnose(
    context: typer.Context,
    node: Annotated[str | None, typer.Argument(help="A live node. With files, only its rules are used.")] = None,
    kernel_log: Annotated[str | None, _saved("dmesg, the journal or syslog")] = None,
    smi_xml: Annotated[str | None, _saved("nvidia-smi -q -x")] = None,
    dcgm_diag: Annotated[str | None, _saved("dcgmi diag -j")] = None,
    as_json: Json = False,
) -> None:
    """Say what is wrong with a node and why, from the node itself or from saved files. Disturbs nothing."""
    from . import diagnosing

    files = {"--kernel-log": kernel_log, "--smi-xml": smi_xml, "--dcgm-diag": dcgm_diag}
    with terminal_of(context, as_json) as terminal:
        sys.exit(diagnosing.diagnose(terminal, node, files))


@app.command()
def plan(context: typer.Context, payload: Payload, node: About = None, as_json: Json = False) -> None:
    """Say which runbook the payload alone suggests. Touches no node."""
    from . import planning

    with terminal_of(context, as_json) as terminal:
        sys.exit(planning.plan(terminal, payload, node))


@app.command()
def run(
    context: typer.Context,
    payload: Payload,
    node: About = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Grant the approvals that it needs.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Show what would be done; change and store nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Investigate the payload's nodes and repair them, until each incident ends or must wait."""
    from . import running

    with terminal_of(context, as_json) as terminal:
        sys.exit(running.run(terminal, payload, node, approved=yes, check=check))


@app.command()
def incidents(
    context: typer.Context,
    node: Annotated[str | None, typer.Option(help="Only this node's, by its inventory name.")] = None,
    state: Annotated[str | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only the latest so many.")] = None,
    as_json: Json = False,
) -> None:
    """List incidents, oldest first."""
    from . import history

    with terminal_of(context, as_json) as terminal:
        history.list_incidents(terminal, node, state, limit)


@app.command()
def show(
    context: typer.Context,
    incident: Annotated[int, typer.Argument(metavar="ID")],
    output: Annotated[bool, typer.Option("--output", help="Add the playbooks' own output.")] = False,
    as_json: Json = False,
) -> None:
    """Show one incident: its signals, each step and how it ended."""
    from . import history

    with terminal_of(context, as_json) as terminal:
        history.show(terminal, incident, output)


@app.command("import")
def import_(context: typer.Context, file: PastIncidents, as_json: Json = False) -> None:
    """Bring in past incidents, for report and risk. Importing a file again adds nothing."""
    from . import importing

    with terminal_of(context, as_json) as terminal:
        importing.import_file(terminal, file)


@app.command()
def replay(
    context: typer.Context,
    file: PastIncidents,
    nodes: Annotated[
        int | None, typer.Option(min=1, max=10**7, help="The fleet's size, if not the inventory's.")
    ] = None,
    repair_minutes: Annotated[int, typer.Option(min=1, max=10**5, help="How long a repair playbook runs.")] = 15,
    reset_after: Annotated[int, typer.Option(min=1, max=10**5, help="Minutes until a person resets a breaker.")] = 60,
    as_json: Json = False,
) -> None:
    """Say what your budgets and breakers would have done with past incidents. Touches no node."""
    from . import replaying

    with terminal_of(context, as_json) as terminal:
        replaying.replay_file(terminal, file, nodes, repair_minutes, reset_after)


@rma_app.command("list")
def rma_list(context: typer.Context, as_json: Json = False) -> None:
    """List the cases, oldest first."""
    from . import rma

    with terminal_of(context, as_json) as terminal:
        rma.list_cases(terminal)


@rma_app.command("number")
def rma_number(context: typer.Context, board: Board, number: str, as_json: Json = False) -> None:
    """Record the vendor's number for a case."""
    from . import rma

    with terminal_of(context, as_json) as terminal:
        rma.record_number(terminal, board, number)


@rma_app.command("close")
def rma_close(context: typer.Context, board: Board, as_json: Json = False) -> None:
    """Close a case whose node has come back without return_to_service. Its ticket is left as it is."""
    from . import rma

    with terminal_of(context, as_json) as terminal:
        rma.close(terminal, board)


@lab_app.command("create")
def lab_create(
    context: typer.Context,
    folder: LabFolder,
    nodes: Annotated[int, typer.Option(help="How many nodes, of eight GPUs each.")] = 4,
    platform: Annotated[str, typer.Option(help="hgx-h100, hgx-a100, pcie-a100 or nvlink-v100.")] = "hgx-h100",
    scheduler: Annotated[str, typer.Option(help="slurm, which is simulated too, or none.")] = "slurm",
    as_json: Json = False,
) -> None:
    """Make a lab, with its inventory.yml and config.yml."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.create(terminal, folder, nodes, platform, scheduler)


@lab_app.command("inject")
def lab_inject(
    context: typer.Context,
    folder: LabFolder,
    node: str,
    fault: Annotated[str, typer.Argument(help="See `lab faults`.")],
    gpu: Annotated[int, typer.Option(help="The GPU's index.")] = 0,
    as_json: Json = False,
) -> None:
    """Break a node. Faults add up."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.inject(terminal, folder, node, fault, gpu)


@lab_app.command("show")
def lab_show(context: typer.Context, folder: LabFolder, as_json: Json = False) -> None:
    """Tell the truth about each node, from the lab's own records."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.show(terminal, folder)


@lab_app.command("metrics")
def lab_metrics(
    context: typer.Context,
    folder: LabFolder,
    port: Annotated[int, typer.Option(help="The first node's; the others count up. 0 takes any free ones.")] = 9400,
    host_label: Annotated[str, typer.Option(help="Hostname, or hostname as newer exporters spell it.")] = "Hostname",
    as_json: Json = False,
) -> None:
    """Serve each node's metrics as dcgm-exporter does, on 127.0.0.1, and list them in DIR/targets.json."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.metrics(terminal, folder, port, host_label)


@lab_app.command("faults")
def lab_faults(context: typer.Context, as_json: Json = False) -> None:
    """List what can be injected."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.faults(terminal)


app.add_typer(report_command.app)
app.add_typer(risk_command.app)
app.add_typer(fleet_commands.app)
app.add_typer(rma_app, name="rma")
app.add_typer(lab_app, name="lab")


def main() -> None:
    app(prog_name="gpu-runbooks")
