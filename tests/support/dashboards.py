"""The shipped dashboards' queries, filled in as Grafana would."""

import json
import re

from tests.support.commands import ROOT

DASHBOARDS = {
    file.stem: json.loads(file.read_text()) for file in sorted(ROOT.glob("roles/monitoring/files/dashboards/*.json"))
}


def fill(query, chosen):
    """A variable with no choice is left as it is, which Prometheus then refuses or finds nothing for."""
    return re.sub(r"\$([a-z_]+)", lambda found: {"__range": "1h", **chosen}.get(found[1], found[0]), query)


def choices(prometheus, variable, chosen, now):
    """The values that a variable offers."""
    if variable["type"] == "custom":
        return variable["query"].split(",")
    query = fill(variable["query"]["query"], chosen)
    if found := re.fullmatch(r"label_values\((.+), (\w+)\)", query):
        return prometheus.get(f"label/{found[2]}/values", **{"match[]": found[1]})
    rows = prometheus.query(re.fullmatch(r"query_result\((.+)\)", query)[1], time=now)
    lines = ("{" + ", ".join(f'{name}="{text}"' for name, text in row["metric"].items()) + "}" for row in rows)
    return [re.search(variable["regex"].strip("/").replace("(?<", "(?P<"), line)[1] for line in lines]


def answers(prometheus, target, chosen, now):
    """Each series' labels and last value."""
    query = fill(target["expr"], chosen)
    if target.get("instant"):
        return [(it["metric"], float(it["value"][1])) for it in prometheus.query(query, time=now)]
    found = prometheus.get("query_range", query=query, start=now - 600, end=now, step=60)["result"]
    return [(it["metric"], float(it["values"][-1][1])) for it in found]
