"""What stands in two places agrees."""

import importlib
import inspect
import re
import tomllib
from dataclasses import fields
from unittest.mock import patch

import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.action import acceptance, liveness, report_run, rma_case
from ansible_collections.gpu.runbooks.plugins.doc_fragments.step import ModuleDocFragment
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle import step
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Level
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings as NodeSettings
from ansible_collections.gpu.runbooks.plugins.module_utils.power import client, ec2
from gpu_runbooks.model.incident import BlockReason, EndReason
from gpu_runbooks.settings import Settings
from gpu_runbooks.settings.sections import (
    Alertmanager,
    FleetLimits,
    JobLimits,
    Notifications,
    Prometheus,
    Report,
    Service,
)
from tests.support.commands import ROOT


def load(name):
    return yaml.safe_load((ROOT / name).read_text())


DEFAULTS = load("roles/runbook/defaults/main.yml")


def test_every_default_is_specified_and_documented():
    options = load("roles/runbook/meta/argument_specs.yml")["argument_specs"]["main"]["options"]
    assert set(options) - set(DEFAULTS) == {
        "runbook_name",
        "runbook_steps",
        "runbook_steps_also",
        "runbook_always_acts",
    }
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("settings", "diagnosis", "reports", "jobs"))
    sections = (Settings, FleetLimits, JobLimits, Service, Notifications, Alertmanager, Prometheus, Report)
    keys = [name for section in sections for name in section.model_fields]
    assert [name for name in (*DEFAULTS, *keys) if f"`{name}`" not in manual] == []


def test_the_roles_defaults_are_the_modules():
    expected = {f"runbook_{field.name}": getattr(NodeSettings(), field.name) for field in fields(NodeSettings)}
    expected |= {"runbook_drain_wait": Policy.drain_wait, "runbook_drain_deadline": Policy.drain_deadline}
    assert {name: DEFAULTS[name] for name in expected} == expected
    assert set(re.findall(r"(\w+)=runbook_\1\b", load("roles/runbook/vars/main.yml")["runbook_settings"])) == set(
        NodeSettings().to_dict()
    )


def test_every_reason_code_is_in_the_manual():
    manual = (ROOT / "docs/runbooks.md").read_text()
    documented = dict(re.findall(r"^\| `(\w+)` \| (\w+) \|", manual, re.MULTILINE))
    assert {reason.value: documented.get(reason.value) for reason in Reason} == {
        reason.value: reason.status.value for reason in Reason
    }


def test_the_runners_own_reasons_are_in_the_manual():
    table = (ROOT / "docs/safety.md").read_text().partition("### Reasons")[2]
    documented = re.findall(r"^\| `(\w+)` \| \w+ \|", table, re.MULTILINE)
    assert set(documented) == {*BlockReason, *EndReason}


def shape(options):
    return {
        name: (
            it["type"],
            it.get("default"),
            list(it.get("choices", ())),
            shape(it.get("options", it.get("suboptions", {}))),
        )
        for name, it in options.items()
    }


@pytest.mark.parametrize(
    "name", sorted(path.stem for path in (ROOT / "plugins/modules").glob("*.py") if path.stem != "stop")
)
def test_a_modules_page_matches_its_options(name):
    module = importlib.import_module(f"ansible_collections.gpu.runbooks.plugins.modules.{name}")
    on_the_controller = {"acceptance": acceptance.ARGUMENTS, "bmc": client.ARGUMENTS, "rma_case": rma_case.ARGUMENTS}
    on_the_controller |= {"liveness": liveness.ARGUMENTS, "ec2": ec2.ARGUMENTS, "report_run": report_run.ARGUMENTS}
    pages, options = [module.DOCUMENTATION], on_the_controller.get(name)
    if not options:
        with patch.object(step.Module, "serve", autospec=True) as serve:
            module.main()
        pages, options = [ModuleDocFragment.DOCUMENTATION, *pages], serve.call_args.args[0].argument_spec
    documented = {name: it for page in pages for name, it in yaml.safe_load(page).get("options", {}).items()}
    assert shape(documented) == shape(options)


@pytest.mark.parametrize("file", sorted((ROOT / "plugins/filter").glob("*.py")), ids=lambda it: it.stem)
def test_a_filters_page_matches_its_parameters(file):
    module = importlib.import_module(f"ansible_collections.gpu.runbooks.plugins.filter.{file.stem}")
    for name, function in module.FilterModule().filters().items():
        _, *parameters = inspect.signature(function).parameters
        assert list(load(f"plugins/filter/{name}.yml")["DOCUMENTATION"]["options"]) == ["_input", *parameters]


def test_the_package_and_the_collection_have_one_version():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == load("galaxy.yml")["version"]


def test_every_threshold_and_level_is_in_the_manual_with_its_default():
    manual = (ROOT / "docs/diagnosis.md").read_text().partition("## History from Prometheus")[0]
    documented = {
        name: float(default)
        for names, defaults in re.findall(r"^\| ([`\w, ]+) \| ([\d, ]+) \|", manual, re.MULTILINE)
        for name, default in zip(re.findall(r"\w+", names), defaults.split(","), strict=True)
    }
    assert documented == vars(Thresholds())
    assert all(f"| `{it.value}` | {it.load_rounds:,} rounds, or {it.load_seconds} s |" in manual for it in Level)
