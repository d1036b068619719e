"""What every module of the life cycle shares: its options, and how it answers Ansible."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ..base.records import given
from ..model.load_test import Level
from ..model.outcome import Stop
from ..model.run import FACT, Run
from ..model.settings import Settings

_SETTINGS = {
    "expected_gpus": {"type": "int"},
    "services": {"type": "list", "elements": "str"},
    "stop": {"type": "bool"},
    "probe_timeout": {"type": "float"},
    "command_timeout": {"type": "float"},
    "holder_grace": {"type": "float"},
    "settle_timeout": {"type": "float"},
    "lease_time": {"type": "float"},
    "xid_stale_after": {"type": "float"},
    "dcgm": {"type": "bool"},
    "validation_level": {"type": "str", "choices": [level.value for level in Level]},
    "burn_in_level": {"type": "str", "choices": [level.value for level in Level]},
    "probation": {"type": "float"},
    "boot_timeout": {"type": "float"},
    "reboot_command": {"type": "list", "elements": "str"},
    "supersedes": {"type": "str"},
    "rules": {"type": "dict"},
    "thresholds": {"type": "dict"},
}
Work = Callable[[Run, Settings, Mapping[str, Any], bool], Mapping[str, Any]]


class Module:
    """A function work(run, settings, parameters, check_mode), and the options that it takes."""

    def __init__(self, phase: str | Mapping[str, str], work: Work, **options: Mapping[str, Any]) -> None:
        """phase is what its time counts as, or that for each value of its option `state`."""
        self._phase = phase
        self._work = work
        self.argument_spec = {"run": {"type": "dict"}, "settings": {"type": "dict", "options": _SETTINGS}, **options}

    def answer(self, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
        """The task's result, which hands the run on as a fact."""
        run = Run.from_dict(parameters["run"] or {"runbook": "investigate"})
        try:
            settings = Settings.from_dict(given(parameters["settings"]))
            return {**self._work(run, settings, parameters, check_mode), "ansible_facts": {FACT: run.to_dict()}}
        except Stop as stop:
            # Ansible drops the facts of a failed task, so the run goes with the result.
            phase = self._phase if isinstance(self._phase, str) else self._phase[parameters["state"]]
            return {**stop.as_result(), "run": run.to_dict(), "phase": phase}

    def serve(self) -> None:
        # Imported here, because the fast module sends a step to the node without Ansible's own module_utils.
        from ansible.module_utils.basic import AnsibleModule

        module = AnsibleModule(argument_spec=self.argument_spec, supports_check_mode=True)
        module.exit_json(**self.answer(module.params, module.check_mode))
