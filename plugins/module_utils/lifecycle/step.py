"""What every life-cycle module shares: its options, and how it returns a result to Ansible."""

from __future__ import annotations

from typing import Any, Callable, Mapping

from ..base.records import given, options_of
from ..model.load_test import Level
from ..model.outcome import Stop
from ..model.run import FACT, Run
from ..model.settings import Settings

_LEVELS = [level.value for level in Level]
_SETTINGS = options_of(Settings, validation_level=_LEVELS, burn_in_level=_LEVELS)
Work = Callable[[Run, Settings, Mapping[str, Any], bool], Mapping[str, Any]]


def returned_run(result: Mapping[str, Any]) -> Run:
    """The run in a step's result. An empty one if the step failed or was skipped."""
    return Run.from_dict(result.get("ansible_facts", {}).get(FACT) or {"runbook": ""})


class Module:
    """An Ansible module, made of a function work(run, settings, parameters, check_mode) and its options."""

    def __init__(self, phase: str | Mapping[str, str], work: Work, **options: Mapping[str, Any]) -> None:
        """`phase` labels the module's failures. It may be a mapping from each value of the option `state`."""
        self._phase = phase
        self._work = work
        self.argument_spec = {"run": {"type": "dict"}, "settings": {"type": "dict", "options": _SETTINGS}, **options}

    def answer(self, parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
        """The task's result, which returns the run as a fact."""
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
