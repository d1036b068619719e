"""The rma_case module, which runs wholly on the controller."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import FACT, Run
from ..module_utils.model.snapshot import Snapshot
from ..plugin_utils.rma import cases
from ..plugin_utils.rma.cases import CaseError, CaseStore
from ..plugin_utils.rma.workflow import Material, Workflow

ARGUMENTS = {
    "state": {"type": "str", "required": True, "choices": ["query", "built", "filed", "closed", "exported"]},
    "run": {"type": "dict", "required": True},
    "node": {"type": "str", "required": True},
    "folder": {"type": "path", "required": True},
    "known": {"type": "list", "elements": "str", "default": []},
    **{name: {"type": "dict"} for name in ("snapshot", "evidence", "filing")},
    **{name: {"type": "path"} for name in ("bundle", "field_diagnostic", "template")},
}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, options = self.validate_argument_spec(ARGUMENTS)
        run, case_store = Run.from_dict(options["run"]), CaseStore(Path(options["folder"]))
        awx_job = str((task_vars or {}).get("awx_job_id", ""))
        workflow = Workflow(case_store, run, options["node"], options["filing"] or {}, self._task.check_mode, awx_job)
        is_read_only = workflow.check_mode or options["state"] == "query"
        try:
            known = (case for records in options["known"] for case in cases.unpack_records(records))
            case_store.known = [case for case in known if case.node == workflow.node]
            with contextlib.nullcontext() if is_read_only else case_store.locked():
                return {**_apply_state(workflow, options), "ansible_facts": {FACT: run.to_dict()}}
        except CaseError as error:
            stop = Stop(Reason.FILING_FAILED, f"{error}. Fix that and run again.")
        except Stop as raised:
            stop = raised
        return {**stop.as_result(), "run": run.to_dict(), "phase": "act"}


def _apply_state(workflow: Workflow, options: dict[str, Any]) -> dict[str, Any]:
    snapshot = Snapshot.from_dict(options["snapshot"] or {})
    log = Path(options["field_diagnostic"]) if options["field_diagnostic"] else None
    if log and not log.is_file():
        raise Stop(Reason.BAD_SETTING, f"runbook_rma_field_diagnostic: there is no file {log} on the controller.")
    if options["state"] == "query":
        workflow.tracker()
        return {
            "changed": False,
            "needs_evidence": bool(workflow.to_build(log is not None)) and not workflow.check_mode,
        }
    if options["state"] == "exported":
        node_cases = [case for case in workflow.case_store.all() if case.node == workflow.node]
        exported = {
            workflow.case_store.folder_of(case).name: cases.export_case(workflow.case_store, case)
            for case in node_cases
        }
        return {"changed": False, "cases": exported, "records": cases.pack_records(node_cases)}
    if options["state"] == "built":
        findings, evidence = workflow.run.diagnosis.findings if workflow.run.diagnosis else [], options["evidence"]
        material = Material(snapshot, findings, evidence["history"], evidence["missing"], Path(options["bundle"]), log)
        return {"changed": workflow.check_mode or workflow.build(material, Path(options["template"]))}
    return {"changed": workflow.file() if options["state"] == "filed" else workflow.close(snapshot)}
