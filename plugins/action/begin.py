"""Starts a run: checks the guards that only the controller can check, and handles a node that is down."""

from __future__ import annotations

import re
import time
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.common.validation import check_type_bool, check_type_int

from ..module_utils.base.records import given
from ..module_utils.lifecycle import guards, liveness
from ..module_utils.model.outcome import Reason, Stop
from ..module_utils.model.run import FACT, Run
from ..module_utils.model.runbooks import MAINTAIN, QUARANTINE, RESTARTS, TESTS
from ..module_utils.model.settings import Settings
from .step import ActionModule as StepAction
from .step import controller

# These SSH errors mean a login or name problem. They are no evidence that the node is down.
_REFUSED_LOGIN = re.compile(r"permission denied|host key|authentication|password|could not resolve", re.IGNORECASE)
# On a busy controller, Ansible sometimes reports a broken pipe in place of ssh's error, so the login is retried.
_EXTRA_RETRY_SECONDS = 5


class ActionModule(StepAction):
    def _step(self, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        run = Run.from_dict(arguments.get("run") or {"runbook": ""})
        # Maintenance is a rolling update, so only the current batch counts towards the node limit.
        nodes = variables["ansible_play_batch" if run.runbook == MAINTAIN else "ansible_play_hosts_all"]
        # The roles health_check and burn_in apply their own limits to the nodes that they test.
        if run.runbook not in TESTS:
            guards.blast_radius(len(nodes), check_type_int(arguments.get("max_nodes", 1)))
        self._require_hooks(arguments.get("hooks") or {})
        arguments["controller"] = controller()
        if run.runbook not in (*RESTARTS, QUARANTINE):
            return super()._step(arguments, variables)
        failures: list[Stop] = []
        for seconds in (float(arguments.get("down_after", 60)), _EXTRA_RETRY_SECONDS):
            for answer in self._keep_trying(arguments, variables, seconds):
                if not isinstance(answer, Stop):
                    return answer
                if answer.reason is not Reason.UNREACHABLE or _REFUSED_LOGIN.search(answer.message):
                    raise answer
                failures.append(answer)
            if any(liveness.is_silence(failure.message) for failure in failures):
                return _begin_on_down_node(run, given(arguments.get("settings")))
        raise failures[-1]

    def _require_hooks(self, hooks: dict[str, Any]) -> None:
        for variable, files in hooks.items():
            if not isinstance(files, list):
                raise Stop(Reason.BAD_SETTING, f"{variable} must be a list of task files.")
            for file in files:
                try:
                    self._find_needle("tasks", str(file))
                except AnsibleError:
                    raise Stop(Reason.BAD_SETTING, f"{variable}: there is no task file {file}.") from None


def _begin_on_down_node(run: Run, options: dict[str, Any]) -> dict[str, Any]:
    """A node that is down cannot store a lease. The fence names the run, so it serves as the lock."""
    guards.stop_switch(Settings(stop=check_type_bool(options.get("stop", False))))
    run.node_is_down = run.acts = True
    run.down_since = time.time()
    run.expires_at = run.down_since + float(options.get("lease_time", Settings.lease_time))
    run.note("precheck", "the node does not answer")
    return {"changed": False, "snapshot": {}, "ansible_facts": {FACT: run.to_dict()}}
