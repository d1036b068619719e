"""schemathesis sends what the API's own description allows, and what it forbids, to a running service."""

import json

from gpu_runbooks.intake.alerts import Alert
from gpu_runbooks.intake.gpud import State
from gpu_runbooks.intake.nvsentinel import HealthEvent
from gpu_runbooks.model.signal import Signal
from tests.support.commands import SCRIPTS, break_node, execute
from tests.support.service import APPROVERS_TOKEN, TOKEN, alert, configure, serving


def holding(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def with_known_bodies(api):
    """The signals' routes take any shape, and random JSON would never get past the first check of one."""

    def entries(model, **fields):
        schema = model.model_json_schema()
        api.setdefault("$defs", {}).update(schema.pop("$defs", {}))
        schema["properties"] |= fields
        return {"type": "array", "items": schema, "minItems": 1, "maxItems": 3}

    node, component = {"const": "gpu02"}, {"const": "accelerator-nvidia-error-xid"}
    bodies = {
        "diagnoses": entries(Signal, node=node),
        "alertmanager": holding(alerts=entries(Alert, labels=holding(node=node, alertname={"type": "string"}))),
        "nvsentinel": entries(HealthEvent, nodeName=node, componentClass={"const": "GPU"}),
        "gpud": holding(component=component, states=entries(State)),
    }
    for route, schema in bodies.items():
        operation = api["paths"][f"/api/v1/{route}"]["post"]
        content = operation["requestBody"]["content"]["application/json"]
        content["schema"] = {"anyOf": [schema, content["schema"]]}
        for parameter in operation.get("parameters", ()):
            parameter["schema"] = {"anyOf": [node, parameter["schema"]]}
    return api


def test_every_answer_is_as_described(lab, tmp_path):
    (tmp_path / "oncall").write_text(APPROVERS_TOKEN)
    configure(lab, mode="approve", service={"approvers": {"oncall": str(tmp_path / "oncall")}})
    break_node(lab, "xid119")
    with serving(lab) as service:
        service.send(alert("gpu01"))
        (tmp_path / "api.json").write_text(json.dumps(with_known_bodies(service.client.get("/openapi.json").json())))
        for token, routes in ((TOKEN, "--exclude-tag"), (APPROVERS_TOKEN, "--include-tag")):
            done = execute(
                *(SCRIPTS / "schemathesis", "run", "api.json", "--url", service.url, routes, "Deciding"),
                *("--header", f"Authorization: Bearer {token}"),
                *("--phases", "examples,coverage,fuzzing", "--max-examples", 30),
                *("--seed", 8, "--generation-database", "none", "--no-shrink", "--checks", "all"),
                # No schema can say which nodes the inventory has, so a body that fits may still be refused.
                # Wrong tokens are slowed, and tests/unit/test_api.py sends one to every route.
                *("--exclude-checks", "positive_data_acceptance,ignored_auth"),
            )
            assert done.returncode == 0, done.stdout + done.stderr
    assert [entry for entry in service.entries() if entry["level"] == "error"] == []
