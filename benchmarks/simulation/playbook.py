"""Runs the collection's own playbooks and roles without Ansible's workers, which cost a thousand times the work.

It knows only the keywords that the repair roles use, and refuses any other. tests/playbooks/test_simulation_order.py
compares the tasks that it runs with those that ansible-playbook runs.
"""

from __future__ import annotations

import functools
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jinja2
import jinja2.nodes
import yaml
from ansible.module_utils.parsing.convert_bool import boolean

from ansible_collections.gpu.runbooks.plugins.filter.runbook import FilterModule

ROOT = Path(__file__).parents[2]
Task = Mapping[str, Any]
Result = dict[str, Any]
OURS = "gpu.runbooks."
# The simulated host has no use for the last three.
_KEYWORDS = {
    *("name", "when", "vars", "register", "ignore_errors", "failed_when", "loop", "loop_control", "delegate_to"),
    *("rescue", "always", "check_mode", "become", "environment", "changed_when"),
}
_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}|\{\{).)*)\}\}", re.DOTALL)


class _Undefined(jinja2.ChainableUndefined, jinja2.StrictUndefined):
    """As in Ansible, it has attributes, and any other use is an error."""


# The optimizer would call a filter with constant arguments only once, although new_run draws an id.
_JINJA = jinja2.Environment(undefined=_Undefined, optimized=False)
_JINJA.filters |= {OURS + name: it for name, it in FilterModule().filters().items()}
_JINJA.filters |= {"bool": functools.partial(boolean, strict=False), "combine": lambda one, other: {**one, **other}}
_JINJA.filters["unique"] = lambda items: list(dict.fromkeys(items))
_JINJA.tests |= {"truthy": bool, "succeeded": lambda it: not it.get("failed"), "skipped": lambda it: "skipped" in it}
_JINJA.tests |= {name: lambda it, name=name: bool(it.get(name)) for name in ("changed", "failed")}


@functools.cache
def _compiled(expression: str) -> tuple[Callable[..., Any], list[str]]:
    names = {it.name for it in _JINJA.parse(f"{{{{ {expression} }}}}").find_all(jinja2.nodes.Name)}
    return _JINJA.compile_expression(expression, undefined_to_none=False), sorted(names - _JINJA.globals.keys())


@functools.cache
def _load(file: Path) -> Any:
    return yaml.safe_load(file.read_text()) if file.exists() else {}


class _Failed(Exception):
    def __init__(self, task: Task, result: Result) -> None:
        self.task, self.result = task, result


@dataclass(frozen=True)
class _Scope:
    """What a task inherits from the roles, blocks and imports around it."""

    file: Path
    variables: Mapping[str, Any] = field(default_factory=dict)
    conditions: Sequence[str] = ()
    ignores_errors: bool = False
    check_mode: bool = False

    def inside(self, task: Task) -> _Scope:
        when = task.get("when", [])
        return _Scope(
            self.file,
            {**self.variables, **task["vars"]} if "vars" in task else self.variables,
            [*self.conditions, *([when] if isinstance(when, str) else when)],
            task.get("ignore_errors", self.ignores_errors),
            task.get("check_mode", self.check_mode),
        )


@dataclass
class Playbook:
    """One playbook on one node."""

    inventory_variables: Mapping[str, Any]
    extra_variables: Mapping[str, Any]
    # Runs one of the collection's modules, given its name, arguments, delegate host and check mode.
    run_module: Callable[[str, dict[str, Any], str | None, bool], Result]
    artifacts: dict[str, Any] = field(default_factory=dict)
    # The name of each task that was not skipped.
    trace: list[str] = field(default_factory=list)
    _facts: dict[str, Any] = field(default_factory=lambda: {"ansible_facts": {}})
    _role_variables: dict[str, Any] = field(default_factory=dict)
    _defaults: dict[str, Any] = field(default_factory=dict)

    def run(self, name: str) -> bool:
        """Whether the play succeeded."""
        file = ROOT / f"playbooks/{name}.yml"
        scope = _Scope(file, check_mode=self.extra_variables["ansible_check_mode"])
        try:
            for play in _load(file):
                roles = [{"ansible.builtin.import_role": {"name": role}} for role in play.get("roles", ())]
                self._run_all([*roles, *play.get("tasks", ())], scope)
        except _Failed:
            return False
        return True

    def _run_all(self, tasks: Sequence[Task], outer: _Scope) -> None:
        for task in tasks:
            (action,) = task.keys() - _KEYWORDS
            scope, kind = outer.inside(task), action.removeprefix("ansible.builtin.")
            if kind == "block":
                self._run_block(task, scope)
            elif kind.startswith("import_"):
                self._run_file(kind, task[action], scope)
            elif kind.startswith("include_"):
                for item in self._iterations(task, scope):
                    # An include's conditions are its own. An import's are tested again for each task.
                    if self._holds(item):
                        self._run_file(kind, self._render(task[action], item), _included(task[action], item))
            else:
                self._run_task(task, action, scope)

    def _run_block(self, task: Task, scope: _Scope) -> None:
        try:
            try:
                self._run_all(task["block"], scope)
            except _Failed as failed:
                if "rescue" not in task:
                    raise
                self._facts |= {"ansible_failed_result": failed.result, "ansible_failed_task": failed.task}
                self._run_all(task["rescue"], scope)
        except _Failed:
            self._run_all(task.get("always", ()), scope)
            raise
        self._run_all(task.get("always", ()), scope)

    def _run_file(self, kind: str, target: Any, scope: _Scope) -> None:
        if kind.endswith("_role"):
            role = ROOT / "roles" / target["name"].removeprefix(OURS)
            self._role_variables |= _load(role / "vars/main.yml")
            self._defaults |= _load(role / "defaults/main.yml")
            variables = {**scope.variables, "role_path": str(role)}
            scope = replace(scope, file=role / f"tasks/{target.get('tasks_from', 'main')}.yml", variables=variables)
        else:
            scope = replace(scope, file=_beside(scope.file, target if isinstance(target, str) else target["file"]))
        self._run_all(_load(scope.file), scope)

    def _run_task(self, task: Task, action: str, scope: _Scope) -> None:
        if "loop" in task:
            name = task["loop_control"]["loop_var"]
            items = self._iterations(task, scope)
            results = [{**self._result(task, action, it), name: it.variables[name]} for it in items]
            result = {"results": results, "failed": any(it.get("failed") for it in results)}
        else:
            result = self._result(task, action, scope)
        if "register" in task:
            self._facts[task["register"]] = result
        if "skipped" not in result:
            self.trace.append(self._render(task["name"], scope))
        if result.get("failed") and not scope.ignores_errors:
            raise _Failed(task, result)

    def _result(self, task: Task, action: str, scope: _Scope) -> Result:
        if not self._holds(scope):
            return {"skipped": True}
        arguments, result = self._render(task[action], scope), {}
        match action.removeprefix("ansible.builtin."):
            case "set_fact":
                self._facts |= arguments
            case "set_stats":
                self.artifacts |= arguments["data"]
            case "group_by":
                pass
            case "fetch":
                Path(arguments["dest"]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(arguments["src"], arguments["dest"])
            case "debug" | "fail" as name:
                result = {"failed": name == "fail" or bool(self._evaluate(task.get("failed_when", "false"), scope))}
            case name:
                delegate = self._render(task.get("delegate_to"), scope)
                result = self.run_module(name.removeprefix(OURS), arguments, delegate, scope.check_mode)
                if "failed_when" in task:
                    result = result | {"failed": self._evaluate(str(task["failed_when"]), scope)}
                if not result.get("failed"):
                    self._facts["ansible_facts"] = self._facts["ansible_facts"] | result.get("ansible_facts", {})
        return result

    def _iterations(self, task: Task, scope: _Scope) -> list[_Scope]:
        if "loop" not in task:
            return [scope]
        name = task["loop_control"]["loop_var"]
        return [replace(scope, variables={**scope.variables, name: it}) for it in self._render(task["loop"], scope)]

    def _holds(self, scope: _Scope) -> bool:
        return all(self._evaluate(condition, scope) for condition in scope.conditions)

    def _render(self, value: Any, scope: _Scope) -> Any:
        if isinstance(value, dict):
            return {key: self._render(it, scope) for key, it in value.items()}
        if isinstance(value, list):
            return [self._render(it, scope) for it in value]
        if not isinstance(value, str) or "{{" not in value:
            return value
        if whole := _ONE_EXPRESSION.fullmatch(value):
            return self._evaluate(whole[1], scope)
        return _ONE_EXPRESSION.sub(lambda part: str(self._evaluate(part[1], scope)), value)

    def _evaluate(self, expression: str, scope: _Scope) -> Any:
        evaluate, names = _compiled(expression)
        return evaluate({name: self._variable(name, scope) for name in names})

    def _variable(self, name: str, scope: _Scope) -> Any:
        """In Ansible's order of precedence. Extra variables and facts are data, and the others may be templates."""
        for data in (self.extra_variables, self._facts):
            if name in data:
                return data[name]
        for templates in (scope.variables, self._role_variables, self.inventory_variables, self._defaults):
            if name in templates:
                try:
                    return self._render(templates[name], scope)
                except jinja2.UndefinedError:
                    break
        return _Undefined(name=name)


def _included(target: Any, scope: _Scope) -> _Scope:
    return replace(scope, conditions=()).inside(target.get("apply", {}) if isinstance(target, dict) else {})


@functools.cache
def _beside(file: Path, name: str) -> Path:
    return (file.parent / name).resolve()
