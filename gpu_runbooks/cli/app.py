"""The entry point, with the commands' options. Each command imports its code when called, to keep --help fast."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from . import fleet_commands, job_commands, on_call_commands
from .terminal import Json, Latest, terminal_of

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
lab_app = typer.Typer(no_args_is_help=True, help="A simulated fleet, on which the playbooks run unchanged.")
rma_app = typer.Typer(no_args_is_help=True, help="List and update the RMA cases that the rma runbook created.")
Payload = Annotated[str, typer.Argument(help="A diagnosis payload or webhook body, or - for standard input.")]
PayloadNode = Annotated[str | None, typer.Option("--node", help="The node to use if the payload names none.")]
BoardSerial = Annotated[str, typer.Argument(help="The board's serial, as `rma list` shows it.")]
PastIncidents = Annotated[str, typer.Argument(help="Past incidents as CSV or JSON Lines, or - for standard input.")]
LabFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The lab's folder.")]


def _saved_file_option(source: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Saved output of {source}, or - for standard input.")


def _output_file_option(content: str) -> Any:
    return typer.Option(metavar="FILE", help=f"Write {content} to this file, or with - to standard output.")


def _override(metavar: str, meaning: str) -> Any:
    """An option that overrides a `report` setting. It is a string here, because the settings model validates it."""
    return typer.Option(metavar=metavar, help=meaning, rich_help_panel="Overrides for the `report` settings")


def _print_version(is_given: bool) -> None:
    if is_given:
        from importlib.metadata import version

        print(f"gpu-runbooks {version('gpu-runbooks')}")
        raise typer.Exit


@app.callback()
def _options(
    config: Annotated[
        Path | None, typer.Option(envvar="GPU_RUNBOOKS_CONFIG", metavar="FILE", help="The settings file.")
    ] = None,
    as_json: Json = False,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Repair failed GPUs safely: diagnose, fence, drain, act, validate, release."""


@app.command()
def demo(
    context: typer.Context,
    serve: Annotated[bool, typer.Option("--serve", help="Serve the console, and keep injecting faults.")] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port for --serve, on 127.0.0.1.")] = 9481,
    as_json: Json = False,
) -> None:
    """See a failed job, a repair, a false alarm and a held node on a throw-away lab."""
    from . import demo

    with terminal_of(context, as_json) as terminal:
        if serve:
            demo.serve_live(terminal, port)
        else:
            sys.exit(demo.run_scenarios(terminal))


@app.command()
def doctor(
    context: typer.Context,
    nodes: Annotated[list[str] | None, typer.Argument(help="Only these nodes.")] = None,
    as_json: Json = False,
) -> None:
    """Say what would stop a repair on each node. Changes nothing, and sees most on an idle node."""
    from . import doctor

    with terminal_of(context, as_json) as terminal:
        sys.exit(doctor.doctor(terminal, nodes or []))


@app.command()
def diagnose(
    context: typer.Context,
    node: Annotated[
        str | None,
        typer.Argument(help="The node to inspect, or whose rules apply to files; or several, as in gpu[01-04,07]."),
    ] = None,
    kernel_log: Annotated[str | None, _saved_file_option("dmesg, the journal or syslog")] = None,
    smi_xml: Annotated[str | None, _saved_file_option("nvidia-smi -q -x")] = None,
    smi_text: Annotated[str | None, _saved_file_option("nvidia-smi -q")] = None,
    dcgm_diag: Annotated[str | None, _saved_file_option("dcgmi diag, with or without -j")] = None,
    bug_report: Annotated[str | None, _saved_file_option("nvidia-bug-report.sh")] = None,
    as_json: Json = False,
) -> None:
    """Diagnose live nodes or saved files, which may be gzipped. Does not disturb the node or its jobs."""
    from . import diagnose

    files = {"kernel-log": kernel_log, "bug-report": bug_report}
    files |= {"smi-xml": smi_xml, "smi-text": smi_text, "dcgm-diag": dcgm_diag}
    with terminal_of(context, as_json) as terminal:
        sys.exit(diagnose.diagnose(terminal, node, files))


@app.command()
def plan(context: typer.Context, payload: Payload, node: PayloadNode = None, as_json: Json = False) -> None:
    """Show which runbook the payload alone suggests. Contacts no node."""
    from . import plan

    with terminal_of(context, as_json) as terminal:
        sys.exit(plan.plan(terminal, payload, node))


@app.command()
def run(
    context: typer.Context,
    payload: Payload,
    node: PayloadNode = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve every repair that needs approval.")] = False,
    check: Annotated[bool, typer.Option("--check", help="Show what would be done; change and store nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Investigate the payload's nodes and repair them, until each incident ends or must wait."""
    from . import run

    with terminal_of(context, as_json) as terminal:
        sys.exit(run.run(terminal, payload, node, approved=yes, check=check))


@app.command()
def incidents(
    context: typer.Context,
    node: Annotated[str | None, typer.Option(help="Only this node, by its inventory name.")] = None,
    state: Annotated[str | None, typer.Option(help="Only incidents in this state.")] = None,
    limit: Latest = None,
    as_json: Json = False,
) -> None:
    """List incidents, oldest first."""
    from . import incidents

    with terminal_of(context, as_json) as terminal:
        incidents.list_incidents(terminal, node, state, limit)


@app.command()
def show(
    context: typer.Context,
    incident: Annotated[int, typer.Argument(metavar="ID")],
    output: Annotated[bool, typer.Option("--output", help="Include the playbooks' output.")] = False,
    as_json: Json = False,
) -> None:
    """Show one incident: its signals, each step and how it ended."""
    from . import incidents

    with terminal_of(context, as_json) as terminal:
        incidents.show(terminal, incident, output)


@app.command("import")
def import_(
    context: typer.Context,
    file: Annotated[str | None, typer.Argument(help="CSV or JSON Lines, or - for standard input.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Drop everything that was imported before.")] = False,
    undo: Annotated[
        bool, typer.Option("--undo", help="Take back the last import, in place of reading a file.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Import past incidents, for report and risk. Importing the same file again adds nothing."""
    from . import analytics

    with terminal_of(context, as_json) as terminal:
        analytics.import_(terminal, file, replaces=replace, undoes=undo)


@app.command()
def replay(
    context: typer.Context,
    file: PastIncidents,
    nodes: Annotated[
        int | None, typer.Option(min=1, max=10**7, help="Fleet size. Default: from the inventory.")
    ] = None,
    repair_minutes: Annotated[int, typer.Option(min=1, max=10**5, help="How long a repair playbook runs.")] = 15,
    reset_after: Annotated[int, typer.Option(min=1, max=10**5, help="Minutes until a person resets a breaker.")] = 60,
    as_json: Json = False,
) -> None:
    """Replay past incidents against your budgets and breakers. Contacts no node."""
    from . import analytics

    with terminal_of(context, as_json) as terminal:
        analytics.replay_file(terminal, file, nodes, repair_minutes, reset_after)


@app.command()
def report(
    context: typer.Context,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start of the window: a time, or an age such as 30d.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="End of the window, exclusive.")] = None,
    quarter: Annotated[str | None, typer.Option(metavar="WHICH", help="last, this, or one such as 2026Q3.")] = None,
    html: Annotated[str | None, _output_file_option("an HTML page with charts")] = None,
    csv: Annotated[str | None, _output_file_option("a row for each incident")] = None,
    summary_csv: Annotated[str | None, _output_file_option("a row for each figure")] = None,
    price: Annotated[str | None, _override("AMOUNT", "Price of one GPU-hour.")] = None,
    currency: Annotated[str | None, _override("NAME", "Currency of --price.")] = None,
    nodes: Annotated[str | None, _override("N", "Fleet size. Default: from the inventory.")] = None,
    gpus_per_node: Annotated[str | None, _override("N", "For nodes whose GPUs the runner has not counted.")] = None,
    blast_gpus: Annotated[str | None, _override("N", "GPUs stopped by an imported incident, with its node's.")] = None,
    time_zone: Annotated[str | None, _override("ZONE", "Zone of the office hours, such as Europe/Berlin.")] = None,
    office_hours: Annotated[str | None, _override("FROM-TO", "Office hours, such as 09:00-17:00.")] = None,
    office_days: Annotated[str | None, _override("DAYS", "Working days, such as sun,mon,tue,wed,thu.")] = None,
    recurrence_window: Annotated[str | None, _override("LENGTH", "A new failure within this is a recurrence.")] = None,
    job_gpus: Annotated[str | None, _override("N", "GPUs of the job to compute MTTF and goodput for.")] = None,
    failure_rate: Annotated[str | None, _override("RATE", "Failures per 1,000 node-days. Default: measured.")] = None,
    restart_time: Annotated[str | None, _override("LENGTH", "Time from a failure until the job runs again.")] = None,
    checkpoint_interval: Annotated[str | None, _override("LENGTH", "Time between the job's checkpoints.")] = None,
    checkpoint_write_time: Annotated[str | None, _override("LENGTH", "How long a checkpoint stops the job.")] = None,
    flops_per_token: Annotated[str | None, _override("FLOPS", "Model FLOPs per token, forward and backward.")] = None,
    tokens_per_second: Annotated[str | None, _override("RATE", "Throughput of the whole job while it trains.")] = None,
    peak_flops: Annotated[str | None, _override("FLOPS", "Peak FLOP/s of one GPU, such as 989e12.")] = None,
    as_json: Json = False,
) -> None:
    """Report repair times and the cost of downtime. Covers all history by default."""
    from . import report

    with terminal_of(context, as_json) as terminal:
        files = {"--html": html, "--csv": csv, "--summary-csv": summary_csv}
        report.report(terminal, since, until, quarter, files, context.params)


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
    """Rank the nodes by their chance of failing within a week, with reasons. Contacts no node."""
    from . import analytics

    with terminal_of(context, as_json) as terminal:
        analytics.show_risk(terminal, at, analytics.Selection(top, group, lemons, names))


@rma_app.command("list")
def rma_list(context: typer.Context, as_json: Json = False) -> None:
    """List the RMA cases, oldest first."""
    from . import rma

    with terminal_of(context, as_json) as terminal:
        sys.exit(rma.list_cases(terminal))


@rma_app.command("number")
def rma_number(context: typer.Context, board: BoardSerial, number: str, as_json: Json = False) -> None:
    """Record the vendor's RMA number for a case."""
    from . import rma

    with terminal_of(context, as_json) as terminal:
        rma.record_number(terminal, board, number)


@rma_app.command("close")
def rma_close(context: typer.Context, board: BoardSerial, as_json: Json = False) -> None:
    """Close a case whose node has come back without return_to_service. Its ticket is left as it is."""
    from . import rma

    with terminal_of(context, as_json) as terminal:
        rma.close(terminal, board)


@lab_app.command("create")
def lab_create(
    context: typer.Context,
    folder: LabFolder,
    nodes: Annotated[int, typer.Option(help="How many nodes, of eight GPUs each.")] = 4,
    platform: Annotated[str, typer.Option(help="The kind of server, such as pcie-a100 or gb200.")] = "hgx-h100",
    scheduler: Annotated[str, typer.Option(help="The simulated scheduler: slurm or none.")] = "slurm",
    as_json: Json = False,
) -> None:
    """Create a lab, with its inventory.yml and config.yml."""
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
    """Inject a fault into a lab node. Earlier faults stay."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.inject(terminal, folder, node, fault, gpu)


@lab_app.command("show")
def lab_show(context: typer.Context, folder: LabFolder, as_json: Json = False) -> None:
    """Show each node's actual state, from the lab's own records."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.show(terminal, folder)


@lab_app.command("metrics")
def lab_metrics(
    context: typer.Context,
    folder: LabFolder,
    port: Annotated[int, typer.Option(help="First node's port; the rest count up. 0 picks free ports.")] = 9400,
    host_label: Annotated[str, typer.Option(help="Hostname, or hostname as newer exporters spell it.")] = "Hostname",
    as_json: Json = False,
) -> None:
    """Serve each node's metrics as dcgm-exporter does, on 127.0.0.1, and list them in DIR/targets.json."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.metrics(terminal, folder, port, host_label)


@lab_app.command("faults")
def lab_faults(context: typer.Context, as_json: Json = False) -> None:
    """List the faults that can be injected."""
    from . import lab

    with terminal_of(context, as_json) as terminal:
        lab.faults(terminal)


app.add_typer(job_commands.app)
app.add_typer(fleet_commands.app)
app.add_typer(on_call_commands.app)
app.add_typer(rma_app, name="rma")
app.add_typer(lab_app, name="lab")


def main() -> None:
    app(prog_name="gpu-runbooks")
