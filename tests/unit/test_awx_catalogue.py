"""What configure_awx.yml makes agrees with the playbooks, the roles and the manual."""

import pytest
import yaml

from gpu_runbooks.settings.sections import Awx
from tests.support import awx_rules
from tests.support.awx import CATALOGUE
from tests.support.commands import ROOT

TEMPLATES, QUESTIONS = CATALOGUE["configure_awx_templates"], CATALOGUE["configure_awx_questions"]


def options(role):
    specs = yaml.safe_load((ROOT / f"roles/{role}/meta/argument_specs.yml").read_text())
    return specs["argument_specs"]["main"]["options"]


def test_every_runbook_has_a_template():
    playbooks = (ROOT / "playbooks").glob("*.yml")
    assert set(TEMPLATES) == {path.stem for path in playbooks if _is_runbook(path)}


def _is_runbook(path):
    """Unlike a playbook that sets something up, it is aimed at the GPU nodes."""
    return "'gpu.runbooks.hosts', runbook_group" in yaml.safe_load(path.read_text())[0].get("hosts", "")


def test_every_question_is_asked_and_every_survey_is_one_that_awx_takes():
    assert {name for names in TEMPLATES.values() for name in names} == set(QUESTIONS)
    for names in filter(None, TEMPLATES.values()):
        assert awx_rules.survey({"name": "", "description": "", "spec": [QUESTIONS[it] for it in names]}) == []


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_question_fits_its_variable_and_overrides_nothing_unless_answered(name):
    # site_runbook's own variable has no default, and so is not among the shared ones.
    known = options("runbook") | options("health_check") | options("burn_in") | options("pair_test")
    known["runbook_site"] = {"type": "str"}
    question, option = QUESTIONS[name], known[name]
    choices = ["false", "true"] if option["type"] == "bool" else option.get("choices")
    kind = "multiplechoice" if choices else "integer" if option["type"] in ("int", "float") else "text"
    assert (question["variable"], question["type"], question.get("choices")) == (name, kind, choices)
    assert "default" not in question
    assert awx_rules.takes(question, "") is (name == "runbook_gpu")


def test_every_setting_and_variable_is_specified_and_documented():
    specified = options("configure_awx")
    defaults = yaml.safe_load((ROOT / "roles/configure_awx/defaults/main.yml").read_text())
    assert set(defaults) == {name for name, option in specified.items() if not option.get("required")}
    manual = (ROOT / "docs/awx.md").read_text()
    assert [name for name in (*specified, *Awx.model_fields) if f"`{name}`" not in manual] == []
