"""Faults of other parts than the GPU, from the lab through the service to the console's pages."""

import re

from tests.support.commands import break_node, cli
from tests.support.console import Visit
from tests.support.service import TOKEN, serving


def test_the_incident_the_node_and_the_case_name_the_part(lab):
    break_node(lab, "nvme_worn", "infiniband_down")
    cli(lab.config, "run", "-", "--yes", payload={"node": "gpu01"})
    with serving(lab) as service, Visit(base_url=service.url, timeout=60) as visit:
        visit.sign_in(TOKEN)
        incident, node = visit.page("/console/incidents/1"), visit.page("/console/nodes/gpu01")
        cases = [visit.page(it).text for it in sorted(set(node.links)) if re.fullmatch("/console/rma/[^/]+", it)]
    for said in ("Component disk", "Component network", "serial S6CK0002: unreliable", "Looked at: gpu, network, disk"):
        assert said in incident.text
    assert "InfiniBand 1/2 up" in node.text
    assert [("Part S6CK0002" in it, "Part mlx5_1/1" in it, "Board" in it) for it in cases] == [
        (True, False, False),
        (False, True, False),
    ]
