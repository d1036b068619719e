"""What the monitoring role makes of a site's prometheus.yml and alertmanager.yml."""

import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.filter.monitoring import wired_alertmanager, wired_prometheus
from ansible_collections.gpu.runbooks.plugins.plugin_utils import monitoring
from tests.support.commands import ROOT

EXAMPLE = yaml.safe_load((ROOT / "roles/monitoring/files/alertmanager-receiver.yml").read_text())
ROUTING = monitoring.routing(
    EXAMPLE, "https://head:9480/", {"authorization": {"credentials_file": "token"}}, {"page": "pager"}
)
JOB = {"job_name": "ours", "static_configs": [{"targets": ["[::1]:9400"]}]}
SITE = """\
# The site's own.
route:
  receiver: mail
  routes:
  # Storage first.
  - receiver: pager   # loud
    matchers: [team="storage"]

# Who is told.
receivers:
    - name: pager
    - name: mail
      email_configs:
        - auth_password: s3cret
          text: |
            {{ .CommonLabels }}
            # still the text
"""


def prometheus(text, job=JOB, alertmanagers=("am:9093",)):
    return wired_prometheus(text, [job], "ours.yml", alertmanagers)


def test_our_routes_go_around_the_sites_and_every_line_of_theirs_stays():
    wired = wired_alertmanager(SITE, ROUTING)
    before, after = yaml.safe_load(SITE), yaml.safe_load(wired["text"])
    assert after["route"]["routes"] == ROUTING["first_routes"] + before["route"]["routes"] + ROUTING["last_routes"]
    assert after["receivers"] == before["receivers"] + ROUTING["receivers"]
    assert after["receivers"][-1]["webhook_configs"][0]["url"] == "https://head:9480/api/v1/alertmanager"
    assert monitoring.removed(wired["text"]) == SITE
    assert "\n# Who is told.\nreceivers:\n" in wired["text"]
    assert "s3cret" not in wired["ours"]


def test_each_tier_keeps_its_pace_and_goes_to_the_sites_receiver_or_the_default():
    *tiers, rest = ROUTING["last_routes"]
    assert [it.get("receiver") for it in tiers] == ["pager", None, None]
    assert [it | {"receiver": "people"} for it in tiers] == EXAMPLE["route"]["routes"][1:-1]
    assert rest == {"matchers": ROUTING["first_routes"][0]["matchers"]}


def test_a_route_that_the_site_adds_later_comes_before_our_last():
    text = wired_alertmanager("receivers: [{name: mail}]\nroute:\n  receiver: mail\n", ROUTING)["text"]
    routes = yaml.safe_load(wired_alertmanager(text + "    - receiver: mail\n", ROUTING)["text"])["route"]["routes"]
    assert routes == [*ROUTING["first_routes"], {"receiver": "mail"}, *ROUTING["last_routes"]]


@pytest.mark.parametrize(
    "text",
    [
        "global: {}",
        "---\nrule_files:\n  # - first.yml\n\nscrape_configs: ~\nalerting:\n...\n",
        "rule_files: []  # none\nalerting: {}\nscrape_configs: null\n",
        "rule_files: [a.yml, 'b.yml',]\nalerting: {alertmanagers: }\n",
        "\ufeffglobal:\r\n  scrape_interval: 1m  # é 😀\r\nrule_files:\r\n- a.yml\r\n",
        "  rule_files: &files\n    -\n      a.yml\n  alerting:\n    alert_relabel_configs: []\n",
        "scrape_configs:\n- &base {job_name: a}\n- <<: *base\n  job_name: b\n",
        json.dumps({"rule_files": ["a.yml"], "scrape_configs": [{"job_name": "a"}]}),
    ],
)
def test_any_style_is_added_to_once(text):
    site, wired = yaml.safe_load(text), prometheus(text)
    assert wired["refusal"] == ""
    found = yaml.safe_load(wired["text"])
    assert found["rule_files"] == [*(site.get("rule_files") or ()), "ours.yml"]
    assert found["scrape_configs"] == [*(site.get("scrape_configs") or ()), JOB]
    assert found["alerting"]["alertmanagers"] == [{"static_configs": [{"targets": ["am:9093"]}]}]
    assert prometheus(wired["text"]) == wired
    assert prometheus(prometheus(text, {"job_name": "older"})["text"]) == wired
    assert ("\n" in wired["text"].replace("\r\n", "")) == ("\r\n" not in text)


@settings(max_examples=40)
@given(
    st.lists(st.fixed_dictionaries({"receiver": st.text("a#-:[ \n", max_size=8).map(str.strip)}), max_size=3),
    st.sampled_from([True, False, None]),
    st.sampled_from([None, '"', "|"]),
    st.integers(2, 6),
)
def test_whatever_a_program_wrote_is_added_to(routes, flow, style, indent):
    site = {"route": {"receiver": "a", "routes": routes}, "receivers": [{"name": "a"}]}
    text = yaml.safe_dump(site, default_flow_style=flow, default_style=style, indent=indent)
    wired = wired_alertmanager(text, ROUTING)
    assert wired["refusal"] == ""
    assert yaml.safe_load(wired["text"])["route"]["routes"] == ROUTING["first_routes"] + routes + ROUTING["last_routes"]
    assert wired_alertmanager(wired["text"], ROUTING) == wired


def test_the_sites_alertmanagers_are_left_alone_and_one_is_needed():
    text = "alerting:\n  alertmanagers:\n  - dns_sd_configs: []\n"
    assert yaml.safe_load(prometheus(text)["text"])["alerting"] == yaml.safe_load(text)["alerting"]
    assert "Set monitoring_alertmanagers" in prometheus("global: {}\n", alertmanagers=[])["refusal"]


WIRED = prometheus("password: s3cret\n")["text"]


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("", "holds no settings"),
        ("a: b\npassword: s3cret: [\n", "not valid YAML near line 2"),
        ("rule_files: s3cret\n", "rule_files is not a list"),
        ("alerting: [s3cret]\n", "not a mapping"),
        ("#\n# Ansible managed\n#\nglobal: {}\n", "Another tool manages the file"),
        ("scrape_configs: [{job_name: ours}]\n", "a job ours of its own"),
        ("rule_files: &both [s3cret]\nother: *both\n", "anchors or aliases"),
        ("other: &both [s3cret]\nrule_files: *both\n", "anchors or aliases"),
        ("base: &base {rule_files: [s3cret]}\n<<: *base\n", "anchors or aliases"),
        (WIRED.replace("- ours.yml", "- ours.yml\n  - s3cret.yml"), "has edited the block"),
        (WIRED.replace("# BEGIN", "#", 1), "lost a marker"),
        (WIRED.replace("format 1", "format 2"), "newer release"),
    ],
)
def test_refusals_name_the_cause_and_quote_nothing(text, saying):
    wired = prometheus(text)
    assert saying in wired["refusal"]
    assert (wired["text"], "s3cret" in wired["refusal"]) == ("", False)


def test_a_receiver_that_was_merged_by_hand_is_refused():
    assert "a receiver gpu-runbooks of its own" in wired_alertmanager(yaml.safe_dump(EXAMPLE), ROUTING)["refusal"]


@pytest.mark.parametrize("role", ["dcgm_exporter", "monitoring"])
def test_every_variable_is_specified_and_documented(role):
    defaults = yaml.safe_load((ROOT / f"roles/{role}/defaults/main.yml").read_text())
    specs = yaml.safe_load((ROOT / f"roles/{role}/meta/argument_specs.yml").read_text())["argument_specs"]
    specified = {name for entry in specs.values() for name in entry.get("options", ())}
    # The check would read its default before the driver has been asked.
    assert set(defaults) - specified <= {"dcgm_exporter_packages"}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in {*defaults, *specified} if f"`{name}`" not in manual] == []
