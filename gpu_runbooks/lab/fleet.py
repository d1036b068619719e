"""Creates a lab in a folder, injects faults into its nodes and reports their actual state."""

from __future__ import annotations

import py_compile
import shutil
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from shlex import quote
from typing import Any

import yaml

from ..errors import BadInput
from . import job_output, platforms
from .faults import FAULTS, on_other_nodes
from .platforms import Platform
from .standins import disk, journal, programs, slurm, system
from .standins.machine import Machine

MAX_NODES = 1000
# The only real programs on a lab node's PATH. Ansible and a site's hooks need them.
_HARMLESS_PROGRAMS = "cat chmod cp date dd echo false grep id ls mkdir mv rm sh sleep test touch true uname"
# Programs with which one node probes another, named in the last argument, and their output if that node is up.
_NETWORK_PROGRAMS = {
    "ping": "1 packets transmitted, 1 received, 0% packet loss, time 0ms",
    "ssh-keyscan": "$node ssh-ed25519 AAAAC3NzaC1lZDI1NTE5",
}
_SHORT_DEADLINES = {
    "runbook_drain_deadline": 10,
    "runbook_probe_timeout": 5,
    "runbook_command_timeout": 20,
    "runbook_holder_grace": 1,
    "runbook_settle_timeout": 2,
    "runbook_scheduler_timeout": 10,
    "runbook_lease_time": 120,
    "runbook_xid_stale_after": 0,
    "runbook_boot_timeout": 15,
    "runbook_down_after": 1,
    "runbook_checkpoint_grace": 1,
    "runbook_burn_in_level": "standard",
    "health_check_level": "standard",
    "burn_in_seconds": 2,
}
_CLOUD_ROLE = Path(__file__).parent / "lab_cloud"
_OWN_NODE = '"${GPU_RUNBOOKS_ROOT%/root}"'


class Scheduler(StrEnum):
    SLURM = "slurm"
    NONE = "none"


@dataclass(frozen=True)
class Lab:
    folder: Path

    @classmethod
    def open(cls, folder: Path) -> Lab:
        lab = cls(folder.absolute())
        if not lab.names:
            raise BadInput(f"{folder} is not a lab; make one with `gpu-runbooks lab create {folder}`")
        return lab

    @classmethod
    def create(
        cls,
        folder: Path,
        nodes: int = 4,
        platform: Platform = Platform.HGX_H100,
        scheduler: Scheduler = Scheduler.SLURM,
    ) -> Lab:
        lab = cls(folder.absolute())
        if not set(str(lab.folder)).isdisjoint(":{}"):
            raise BadInput(f"a lab's path goes into PATH and an inventory, so it cannot hold : {{ or }}: {lab.folder}")
        if not 1 <= nodes <= MAX_NODES:
            raise BadInput(f"--nodes must be 1 to {MAX_NODES}")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadInput(f"{folder} exists already; name a new or empty folder")
        lab._install_programs()
        for number in range(1, nodes + 1):
            lab._install_node(platforms.build(number, platform, scheduler.value))
        lab._write_settings(platform, scheduler)
        (lab.folder / "state").mkdir(mode=0o700)
        return lab

    @property
    def inventory(self) -> Path:
        return self.folder / "inventory.yml"

    @property
    def config(self) -> Path:
        return self.folder / "config.yml"

    @property
    def targets(self) -> Path:
        """The file for Prometheus's file_sd_configs, written when the metrics are served."""
        return self.folder / "targets.json"

    @property
    def names(self) -> list[str]:
        return sorted(state.parent.name for state in self.folder.glob("nodes/*/state.json"))

    def node(self, name: str) -> Path:
        if name not in self.names:
            raise BadInput(f"the lab has no node {name!r}; it has {self.names[0]} to {self.names[-1]}")
        return self.folder / "nodes" / name

    def inject(self, name: str, fault: str, gpu: int = 0) -> None:
        if fault not in FAULTS:
            raise BadInput(f"the lab has no fault {fault!r}; it has {', '.join(FAULTS)}")
        with disk.change(self.node(name)) as machine:
            if not 0 <= gpu < len(machine.gpus):
                raise BadInput(f"--gpu must be 0 to {len(machine.gpus) - 1}")
            FAULTS[fault](machine, machine.gpus[gpu])
            if machine.scheduler == Scheduler.NONE and machine.drain_reason:
                disk.fence_file(self.node(name)).parent.mkdir(exist_ok=True)
                disk.fence_file(self.node(name)).write_text(f"{machine.drain_reason}\n")
                machine.drain_reason = None
        if spread := on_other_nodes(fault):
            for other in (it for it in self.names if it != name):
                with disk.change(self.node(other)) as machine:
                    spread(machine)
        job_output.after(self.folder, name, fault, gpu)

    def show(self) -> dict[str, dict[str, Any]]:
        return {name: _truth(self.folder / "nodes" / name) for name in self.names}

    def _install_programs(self) -> None:
        binaries, packages = self.folder / "bin", self.folder / "lib"
        binaries.mkdir(parents=True)
        packages.mkdir()
        # Give the node's Python only this package, because a real node has nothing installed with pip.
        interpreter, real = self.folder / "python/bin/python3", Path(sys.executable).resolve()
        interpreter.parent.mkdir(parents=True)
        interpreter.symlink_to(real)
        (self.folder / "python/pyvenv.cfg").write_text(f"home = {real.parent}\ninclude-system-site-packages = false\n")
        (packages / "gpu_runbooks").symlink_to(Path(__file__).parents[1])
        (packages / "sitecustomize.py").write_text("from gpu_runbooks.lab.standins import loader\n\nloader.install()\n")
        py_compile.compile(str(packages / "sitecustomize.py"))  # Compile now, so that a later dry run writes nothing.
        python = f"PYTHONPATH={quote(str(packages))} exec {quote(str(interpreter))} -P"
        _script(binaries / "python3", f'{python} -s "$@"')
        start = quote(
            "import gc, sys; gc.disable(); from gpu_runbooks.lab.standins.programs import main; main(*sys.argv[1:])"
        )
        for name in programs.NAMES:
            long_way = f'{python} -S -c {start} {quote(str(self.folder))} {name} "$@"'
            _script(binaries / name, *_shortcut(self.folder, name), long_way)
        for name, answer in _NETWORK_PROGRAMS.items():
            _script(
                binaries / name,
                "for node; do :; done",
                f'read -r alive < {quote(str(self.folder / "nodes"))}/"$node"/alive || exit 2',
                '[ "$alive" = yes ] || exit 1',
                f'echo "{answer}"',
            )
        for name in _HARMLESS_PROGRAMS.split():
            (binaries / name).symlink_to(shutil.which(name) or name)

    def _install_node(self, machine: Machine) -> None:
        folder = self.folder / "nodes" / machine.name
        root = folder / "root"
        for name in ("root", "tmp", "run/systemd/system", "etc/gpu-runbooks"):
            (root / name).mkdir(parents=True)
        disk.save(folder, machine)
        (folder / "state.lock").touch()
        variables = {
            "PATH": self.folder / "bin",
            "HOME": root / "root",
            "TMPDIR": root / "tmp",
            "GPU_RUNBOOKS_ROOT": root,
        }
        environment = " ".join(f"{name}={quote(str(value))}" for name, value in variables.items())
        refusal = f"ssh: connect to host {machine.name} port 22: Connection timed out"
        _script(
            folder / "ssh",
            "# Stands in for ssh, whose last argument is the command.",
            "for command; do :; done",
            f"read -r reachable boots < {quote(str(folder / 'reachable'))}",
            "# The first login after a restart finds the node still booting.",
            f'[ "${{boots:-0}}" = 0 ] || ! mkdir {quote(str(folder))}/boot-"$boots" 2>/dev/null || reachable=no',
            f'[ "$reachable" = yes ] || {{ echo {quote(refusal)} >&2; exit 255; }}',
            f"cd {quote(str(root / 'root'))} || exit 255",
            f'env -i LANG=C.UTF-8 {environment} /bin/sh -c "$command"',
            "# A command that was killed is a connection that was lost.",
            "exit $(($? == 137 ? 255 : $?))",
        )

    def _write_settings(self, platform: Platform, scheduler: Scheduler) -> None:
        hosts = {name: {"ansible_ssh_executable": str(self.folder / "nodes" / name / "ssh")} for name in self.names}
        variables = {
            "ansible_connection": "ssh",
            "ansible_ssh_args": "-o ControlMaster=no",
            "ansible_ssh_transfer_method": "piped",
            "ansible_python_interpreter": "python3",
            "ansible_pipelining": True,
            "ansible_remote_tmp": ".ansible/tmp",
            "ansible_become": False,
            "runbook_scheduler": scheduler.value,
            "runbook_scheduler_environment": {"PATH": str(self.folder / "bin"), "XDG_STATE_HOME": str(self.folder)},
            **power_variables(self.folder, platform),
            "runbook_exporter_url": "",
            "runbook_state_dir": str(self.folder / "state"),
            "runbook_rma_dir": str(self.folder / "state/rma"),
            "burn_in_report_dir": str(self.folder / "state/burn-in"),
            "runbook_adopt_reasons": ["NHC: *"],
            **_SHORT_DEADLINES,
        }
        groups = {"gpu_nodes": {"vars": variables, "hosts": hosts}}
        inventory = {"all": {"children": groups}}
        config = {"version": 1, "inventory": "inventory.yml", "state_dir": "state", "mode": "auto"}
        for file, content in ((self.inventory, inventory), (self.config, config)):
            file.write_text(yaml.safe_dump(content, sort_keys=False, explicit_start=True))


def power_variables(lab: Path, platform: Platform) -> dict[str, Any]:
    """The inventory's variables for a node's BMC or, for a cloud guest, its provider."""
    if platform is Platform.AWS_P5:
        return {"runbook_provider": {"type": "role", "role": str(_CLOUD_ROLE)}, "lab_cloud": str(lab / "bin/cloud")}
    bmc = {"protocol": "ipmi", "address": "{{ inventory_hostname }}-bmc", "username": "lab"}
    return {"runbook_bmc": {**bmc, "password": system.PASSWORD}, "runbook_bmc_environment": {"PATH": str(lab / "bin")}}


def _truth(folder: Path) -> dict[str, Any]:
    machine, marker = disk.load(folder), disk.fence_file(folder)
    reason = marker.read_text().strip() if marker.exists() else machine.drain_reason
    in_service = reason is None and machine.reachable and not machine.is_reserved
    return {"in_service": in_service, "healthy": machine.healthy, "drain_reason": reason, "actions": machine.actions}


def _script(file: Path, *lines: str) -> None:
    file.write_text("\n".join(("#!/bin/sh", *lines, "")))
    file.chmod(0o755)


def _shortcut(lab: Path, program: str) -> list[str]:
    """Shell lines that answer a common query from a precomputed file, which saves starting Python."""
    nodes = quote(str(lab / "nodes"))
    # The precomputed output file for each shell pattern of arguments.
    files = {
        "dcgmi": {
            "'discovery -l'": f"{_OWN_NODE}/answers/discovery",
            "'health -g 2 -c -j'": f"{_OWN_NODE}/answers/health",
        },
        "journalctl": {"*": f"{_OWN_NODE}/answers/journal"},
        "modinfo": {"*": f"{_OWN_NODE}/answers/version"},
        "nvidia-smi": {"'-q -x'": f"{_OWN_NODE}/answers/report"},
        "nvme": {"'smart-log '*": f'{_OWN_NODE}/answers/"${{2##*/}}"'},
        "sacctmgr": {"'--noheader --parsable2 show event '*": f'{nodes}/"${{6#*=}}"/answers/events'},
        "scontrol": {"'--all show node '*": f'{nodes}/"$4"/answers/node'},
        "squeue": {"'--all --noheader --states=all --nodelist='*": f'{nodes}/"${{4#*=}}"/answers/jobs'},
    }.get(program, {})
    # While any of these files exists, skip the precomputed output. A journal must record every read of the fence.
    switches = [slurm.outage_file(lab), *[lab / journal.JOURNAL, lab / journal.OBSERVER] * (program == "scontrol")]
    is_watched = " || ".join(f"[ -e {quote(str(file))} ]" for file in switches)
    cases = [f"{it}) {quote(str(lab / 'bin/cat'))} {file} 2>/dev/null && exit ;;" for it, file in files.items()]
    lines = [f'{is_watched} || case "$*" in', *cases, "esac"] if cases else []
    return [*_of_the_cluster(lab), *lines] if program == "scontrol" else lines


def _of_the_cluster(lab: Path) -> list[str]:
    """Handle the cluster-wide queries, which concern no single node and so are never journalled."""
    cat, nodes = quote(str(lab / "bin/cat")), quote(str(lab / "nodes"))
    return [
        f'[ -e {quote(str(slurm.outage_file(lab)))} ] || case "$*" in',
        f"'show config') printf %s {quote(slurm.config(lab))} && exit ;;",
        f"'--all --oneliner show reservations') {cat} {nodes}/*/reservations 2>/dev/null && exit ;;",
        "esac",
    ]
