"""What goes into a site's prometheus.yml and alertmanager.yml, and when nothing may."""

from __future__ import annotations

import re
from typing import Any, Callable, Iterator, Mapping, Sequence

from . import blocks
from .blocks import Addition, Refused, lookup

_RECEIVER = "gpu-runbooks"
_MANAGED = re.compile(r"^#.*(ansible.managed|managed by (ansible|puppet|chef|salt))", re.IGNORECASE | re.MULTILINE)
_TIER = re.compile(r'\btier *= *"?(\w+)')

Plan = Callable[[Mapping[str, Any]], Sequence[Addition]]


def wire(text: str, plan: Plan) -> dict[str, str]:
    """The new text and, to show in place of a diff, what it has of ours; or a refusal."""
    newline = "\r\n" if "\r\n" in text else "\n"
    try:
        if _MANAGED.search(text):
            raise Refused("Another tool manages it, and would drop what we add. Give that tool our exported files.")
        own = blocks.removed(text.replace(newline, "\n"))
        additions = [it for it in plan(blocks.parse(own)) if it.first or it.last]
        result = blocks.added(own, additions).replace("\n", newline)
    except Refused as refusal:
        return {"text": "", "ours": "", "refusal": str(refusal)}
    ours = "\n".join(f"{'.'.join(it.keys)}:\n{blocks.as_yaml([*it.first, *it.last])}" for it in additions)
    return {"text": result, "ours": ours, "refusal": ""}


def for_prometheus(
    site: Mapping[str, Any], jobs: Sequence[Mapping[str, Any]], rule_file: str, alertmanagers: Sequence[str]
) -> list[Addition]:
    for name in (job["job_name"] for job in jobs):
        if name in _values(lookup(site, "scrape_configs"), "job_name"):
            raise Refused(f"It has a job {name} of its own. Remove that, or give the role no targets for it.")
    additions = [Addition(("scrape_configs",), last=jobs), Addition(("rule_files",), last=[rule_file])]
    if lookup(site, "alerting", "alertmanagers"):
        return additions
    if not alertmanagers:
        raise Refused("It names no Alertmanager, so alerts would go nowhere. Set monitoring_alertmanagers.")
    targets = {"static_configs": [{"targets": list(alertmanagers)}]}
    return [*additions, Addition(("alerting", "alertmanagers"), last=[targets])]


def for_alertmanager(site: Mapping[str, Any], ours: Mapping[str, Any]) -> list[Addition]:
    if _RECEIVER in _values(lookup(site, "receivers"), "name"):
        raise Refused(f"It has a receiver {_RECEIVER} of its own. Remove that and its routes, and run again.")
    if not site.get("route"):
        raise Refused("It has no route.")
    return [
        Addition(("route", "routes"), first=ours["first_routes"], last=ours["last_routes"]),
        Addition(("receivers",), last=ours["receivers"]),
    ]


def routing(
    example: Mapping[str, Any], url: str, http_config: Mapping[str, Any], tier_receivers: Mapping[str, str]
) -> dict[str, Any]:
    """Our parts of the example alertmanager.yml, aimed at this site's service and its people."""
    routes = [it for it in example["route"]["routes"] if it.get("receiver") == _RECEIVER]
    [receiver] = (it for it in example["receivers"] if it["name"] == _RECEIVER)
    address = {"url": f"{url.rstrip('/')}/api/v1/alertmanager", "http_config": http_config}
    # An alert that any route has matched misses the default receiver. These inherit it, for our alerts alone.
    to_the_default = [{"matchers": it["matchers"]} for it in routes]
    return {
        "first_routes": routes,
        "last_routes": [*_tier_routes(example, tier_receivers), *to_the_default],
        "receivers": [{**receiver, "webhook_configs": [{**it, **address} for it in receiver["webhook_configs"]]}],
    }


def _tier_routes(example: Mapping[str, Any], receivers: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """A route that names no receiver inherits the site's default."""
    for route in example["route"]["routes"]:
        tier = _TIER.search(" ".join(route.get("matchers", ())))
        if tier and route["receiver"] != _RECEIVER:
            chosen = {"receiver": receivers[tier[1]]} if tier[1] in receivers else {}
            yield {**chosen, **{key: value for key, value in route.items() if key != "receiver"}}


def _values(items: Sequence[Any], key: str) -> list[Any]:
    return [item.get(key) for item in items if isinstance(item, dict)]
