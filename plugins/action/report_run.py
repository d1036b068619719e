"""The report_run module, which runs wholly on the controller."""

from __future__ import annotations

import getpass
import json
import os
import time
from http.client import HTTPException
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils.base import host
from ..module_utils.model.run import Outcome, ReportedRun

ARGUMENTS: dict[str, dict[str, Any]] = {
    "outcome": {"type": "dict", "required": True},
    "snapshot": {"type": "dict", "default": {}},
    "folder": {"type": "path", "default": ""},
    "url": {"type": "str", "default": ""},
    "token": {"type": "str", "default": "", "no_log": True},
}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        (_, options), variables = self.validate_argument_spec(ARGUMENTS), task_vars or {}
        outcome = Outcome.from_dict(options["outcome"])
        if self._task.check_mode or not outcome.has_changed_the_node:
            return {"changed": False}
        report = describe(outcome, options["snapshot"], variables.get("awx_user_name")).to_dict()
        if "awx_job_id" in variables:
            data = {"gpu_runbooks_runs": {outcome.run.id: report}}
            return {"changed": False, "ansible_stats": {"data": data, "aggregate": True, "per_host": False}}
        try:
            if options["url"]:
                _post(report, options["url"], options["token"])
            elif options["folder"] and Path(options["folder"]).is_dir():
                _save(report, Path(options["folder"], "runs", f"{outcome.run.id}.json"))
        except (OSError, HTTPException, ValueError) as error:
            # A ValueError may quote the header with the token.
            why = "runbook_service_url or its token is malformed" if isinstance(error, ValueError) else error
            Display().warning(f"The run on {outcome.node} was not reported to the runner: {why}")
        return {"changed": False}


def describe(outcome: Outcome, snapshot: dict[str, Any], awx_user: str | None) -> ReportedRun:
    now = time.time()
    by = f"{awx_user} in AWX" if awx_user else os.environ.get("SUDO_USER") or getpass.getuser()
    started_at = min(snapshot.get("taken_at") or outcome.run.down_since or now, now)
    return ReportedRun(outcome, by, started_at, now, snapshot or None)


def _post(report: dict[str, Any], url: str, token: str) -> None:
    # It is slow to import, and every playbook loads this file.
    from ansible.module_utils.urls import open_url

    headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
    address = f"{url.rstrip('/')}/api/v1/runs"
    open_url(address, json.dumps(report), headers, "POST", follow_redirects="none", use_netrc=False).close()


def _save(report: dict[str, Any], file: Path) -> None:
    host.write_durably(file, json.dumps(report))
    if os.geteuid() == 0:
        # The service may run as the folder's owner, and deletes what it has read.
        owner = file.parents[1].stat()
        for it in (file.parent, file):
            os.chown(it, owner.st_uid, owner.st_gid, follow_symlinks=False)
