"""`promtool test rules` on the shipped rules, with many nodes in one run, in Prometheus 2 and in 3."""

import json
import os

import yaml

from tests.support.commands import execute
from tests.support.prometheus import RULES


def shipped_groups():
    return yaml.safe_load(RULES.read_text())["groups"]


def expect(expression, at, *labels):
    """That `expression` has just these label sets, each with the value 1."""
    written = ("{" + ",".join(f'{name}="{text}"' for name, text in it.items()) + "}" for it in labels)
    return {"expr": expression, "eval_time": at, "exp_samples": [{"labels": it, "value": 1} for it in written]}


def passes(folder, step, series, expressions=(), alerts=(), groups=None):
    """`series` maps each to its values, one a step, in promtool's notation. `groups` replace the shipped rules."""
    groups = groups or shipped_groups()
    (folder / "rules.yml").write_text(json.dumps({"groups": groups}))
    test = {
        "interval": step,
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": list(expressions),
        "alert_rule_test": list(alerts),
    }
    file = folder / "test.yml"
    # Otherwise the order is random, and with a long step a group reads the first one's series a whole step late.
    order = [group["name"] for group in groups]
    suite = {"rule_files": ["rules.yml"], "evaluation_interval": step, "group_eval_order": order, "tests": [test]}
    file.write_text(json.dumps(suite))
    for promtool in ("promtool", os.environ["NEWER_PROMTOOL"]):
        done = execute(promtool, "test", "rules", file)
        assert done.returncode == 0, f"{promtool}: {done.stdout}{done.stderr}"
