"""`promtool test rules` on the shipped rules, with many nodes in one run."""

import json

from tests.support.commands import execute
from tests.support.prometheus import RULES


def expect(expression, at, *labels):
    """That `expression` has just these label sets, each with the value 1."""
    written = ("{" + ",".join(f'{name}="{text}"' for name, text in it.items()) + "}" for it in labels)
    return {"expr": expression, "eval_time": at, "exp_samples": [{"labels": it, "value": 1} for it in written]}


def passes(folder, step, series, expressions=(), alerts=()):
    """`series` maps each to its values, one a step, in promtool's notation."""
    test = {
        "interval": step,
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": list(expressions),
        "alert_rule_test": list(alerts),
    }
    file = folder / "test.yml"
    file.write_text(json.dumps({"rule_files": [str(RULES)], "evaluation_interval": step, "tests": [test]}))
    done = execute("promtool", "test", "rules", file)
    assert done.returncode == 0, done.stdout + done.stderr
