"""The acceptance module, which runs wholly on the controller."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.base import host
from ..module_utils.components.nvidia import load_checks
from ..module_utils.model.load_test import Soak
from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import FACT, Outcome, Run
from ..plugin_utils import burn_in

ARGUMENTS: dict[str, dict[str, Any]] = {
    "state": {"type": "str", "required": True, "choices": ["ready", "compared", "reported"]},
    "folder": {"type": "path", "required": True},
    "node": {"type": "str"},
    "run": {"type": "dict"},
    "peers": {"type": "dict", "default": {}},
    "peer_percent": {"type": "float", "default": 10},
    "outcome": {"type": "dict"},
}
_NEEDS = [("state", "compared", ("node", "run")), ("state", "reported", ("outcome",))]


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(ARGUMENTS, required_if=_NEEDS)
        folder = Path(options["folder"])
        try:
            if options["state"] == "compared":
                return compare(Run.from_dict(options["run"]), folder, options)
            if self._task.check_mode:
                return {"changed": options["state"] == "reported"}
            if options["state"] == "ready":
                return _prepare(folder)
            return report(options["outcome"], folder, (task_vars or {}).get("awx_job_id"))
        except OSError as error:
            return Stop(Reason.BAD_SETTING, f"burn_in_report_dir: {folder} cannot be written ({error}).").as_result()


def _prepare(folder: Path) -> dict[str, Any]:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder):
        return {"changed": False}


def compare(run: Run, folder: Path, options: dict[str, Any]) -> dict[str, Any]:
    if not run.soak:
        message = "This run has not load-tested the node. Run the soak module first."
        return Stop(Reason.NOT_VALIDATED, message).as_result()
    earlier, unreadable = burn_in.latest_accepted(folder)
    if unreadable:
        run.note("validate", f"left out {len(unreadable)} reports that cannot be read, such as {unreadable[0]}")
    known = {**earlier, **{node: Soak.from_dict(soak) for node, soak in options["peers"].items() if soak}}
    others = [soak for node, soak in known.items() if node != options["node"]]
    compared = run.soak.other_nodes = load_checks.across_nodes(run.soak, others, options["peer_percent"])
    shortfalls = "; ".join(str(it) for it in compared if it.falls_short)
    if shortfalls:
        message = f"The node falls short of comparable nodes: {shortfalls}. Have it repaired, and run burn_in again."
        return {**Stop(Reason.TEST_FAILED, message).as_result(), "run": run.to_dict(), "phase": "validate"}
    figures = "; ".join(map(str, compared))
    note = f"the node matches comparable nodes: {figures}" if compared else "no comparable node is known"
    run.note("validate", note)
    return {"changed": False, "ansible_facts": {FACT: run.to_dict()}}


def report(outcome: dict[str, Any], folder: Path, awx_job: object = None) -> dict[str, Any]:
    written = burn_in.Report.of(Outcome.from_dict(outcome))
    page, text = written.path(folder, ".md"), burn_in.render_markdown(written)
    host.write_durably(written.path(folder, ".json"), json.dumps(written.to_dict(), indent=1))
    host.write_durably(page, text)
    took = burn_in.duration(written.seconds_to_service)
    since = f", {took} after it was first seen" if took else ""
    place = f"the artifact gpu_runbooks_burn_in_markdown of AWX job {awx_job}" if awx_job else page
    summary = f"{written.verdict}{since}. The report is {place}"
    return {"changed": True, "report": written.to_dict(), "markdown": text, "msg": summary}
