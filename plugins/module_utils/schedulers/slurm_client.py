"""Runs Slurm's commands, and reads its configuration. Text is read, because the JSON differs between releases."""

from __future__ import annotations

import re
from functools import cached_property

from ..base import host
from ..base.outcome import Reason, Stop
from . import hostlist

_SETTING = re.compile(r"^(\w+) += (?!\(null\)$)(.*)$", re.MULTILINE)


class Client:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout

    def run(self, *argv: str) -> host.Command:
        return host.run(argv, self.timeout)

    def call(self, *argv: str, harmless: str = "") -> str:
        """Gives nothing if the command fails with the words that are harmless."""
        command = self.run(*argv)
        if command.ok:
            return command.output
        if harmless and harmless in f"{command.output}{command.errors}":
            return ""
        advice = "Check Slurm, runbook_scheduler_host and runbook_scheduler_node."
        raise Stop(Reason.SCHEDULER_UNAVAILABLE, f"{command.complaint}. {advice}")

    def records(self, kind: str) -> list[dict[str, str]]:
        """Every reservation or partition. A comment comes last, so the first value of a name is the true one."""
        lines = self.call("scontrol", "--all", "--oneliner", "show", kind).splitlines()
        starts = (line for line in lines if line.startswith(("ReservationName=", "PartitionName=")))
        return [dict(reversed(re.findall(r"(?:^| )(\w+)=(\S*)", line))) for line in starts]

    @cached_property
    def config(self) -> dict[str, str]:
        """Without the settings that are unset."""
        return dict(_SETTING.findall(self.call("scontrol", "show", "config")))

    def power_saving_risk(self, node: str) -> str:
        """Only slurm.conf can exempt a node: an exclusion that scontrol adds is lost when slurmctld restarts."""
        if not self._may_suspend(node):
            return ""
        is_old = self.config["SLURM_VERSION"] < "23"
        line = f"{node} to SuspendExcNodes" if is_old else "DRAIN to SuspendExcStates"
        return (
            f"Slurm's power saving would shut {node} down once it is drained, and can erase the drain. "
            f"Add {line} in slurm.conf, and run `scontrol reconfigure`."
        )

    def _may_suspend(self, node: str) -> bool:
        config = self.config
        if "SuspendProgram" not in config or "DRAIN" in config.get("SuspendExcStates", "").upper().split(","):
            return False
        # In "a,b:2,c" only c is always exempt; of a and b, any two that are not drained.
        always = re.sub(r".*:\d+,?", "", config.get("SuspendExcNodes", ""))
        if always == "ALL" or node in hostlist.expand(always):
            return False
        partitions = [it for it in self.records("partitions") if node in hostlist.expand(it["Nodes"])]
        if any(it["PartitionName"] in config.get("SuspendExcParts", "").split(",") for it in partitions):
            return False
        # The longest time that one of its partitions sets, or else the cluster's.
        times = {it.get("SuspendTime", "GLOBAL") for it in partitions} - {"GLOBAL"}
        return all(it[0].isdecimal() for it in times or {config["SuspendTime"]})
