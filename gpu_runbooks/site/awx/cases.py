"""The runner's RMA cases, which a job cannot see: their records go in as a variable, and come back as an artifact."""

from __future__ import annotations

from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma import artifacts
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Cabinet

from ..executor import Play, Played

# Those that may build or close a case.
_PLAYBOOKS = ("rma", "page_retirement", "remediate", "return_to_service", "burn_in")


def variables_for(play: Play, folder: Path) -> dict[str, str]:
    cases = [case for case in Cabinet(folder).all() if case.node in play.nodes] if play.playbook in _PLAYBOOKS else []
    return {"rma_runner_records": artifacts.pack(cases)} if cases else {}


def keep(played: Played, folder: Path) -> None:
    cabinet = Cabinet(folder)
    for exported in played.artifacts.pop(artifacts.ARTIFACT, {}).values():
        with cabinet.locked():
            artifacts.store(cabinet, exported)
