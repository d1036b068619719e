"""Filters for the investigation of a job, and for the test of its nodes in pairs."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

from ..module_utils.jobs import pairs
from ..module_utils.jobs.culprit import NO_ANSWER, Findings
from ..module_utils.jobs.gather import Files
from ..module_utils.jobs.output import Output
from ..module_utils.jobs.pairs import PairResult
from ..module_utils.jobs.timeline import NodeEvidence
from ..module_utils.model.job_report import JobRun

Result = Mapping[str, Any]


def job_hosts(nodes: Sequence[str], group: Sequence[str], hostvars: Mapping[str, Result]) -> dict[str, str]:
    """The inventory's name for each of the scheduler's nodes that it has."""

    def scheduler_name(host: str) -> str:
        return str(hostvars[host].get("runbook_scheduler_node", host.partition(".")[0]))

    wanted = set(nodes)
    found = {scheduler_name(it): it for it in group if it in wanted or it.partition(".")[0] in wanted}
    # Reading every host's variables is slow in a large inventory.
    if not wanted <= found.keys():
        found = {scheduler_name(it): it for it in group}
    return {node: str(found[node]) for node in nodes if node in found}


def job_report(found: Result, answers: Sequence[Result], reread: Result, ranks_per_node: int) -> dict[str, Any]:
    hosts = dict(found["hosts"])
    nodes = dict(zip(hosts, map(_evidence, answers)))
    if "evidence" in reread:
        reader, again = next(it for it in nodes.values() if it.verdict != NO_ANSWER), _evidence(reread)
        reader.files, reader.ras = again.files, again.ras
    job, output = JobRun.from_dict(found["job"]), Output.from_dict(found["output"])
    findings = Findings(job, found["asked_at"], nodes, hosts, output, list(found["gaps"]), int(ranks_per_node))
    return findings.report().to_dict()


def _evidence(answer: Result) -> NodeEvidence:
    if "evidence" not in answer:
        return NodeEvidence(NO_ANSWER, files=Files(gaps=[str(answer.get("msg", "it gave no result"))]))
    return NodeEvidence.from_dict({**answer["evidence"], "received_at": answer["received_at"]})


def next_pairs(ports: Mapping[str, Sequence[str]], results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    """Each node's part in the next round."""
    parts = {}
    nodes = [node for node, its in ports.items() if its]
    for client, server in pairs.next_round(nodes, list(map(PairResult.from_dict, results))).items():
        if shared := sorted(set(ports[client]) & set(ports[server])):
            parts[client], parts[server] = {"server": server, "ports": shared}, {"client": client, "ports": shared}
    return parts


def pair_culprits(results: Sequence[Result]) -> dict[str, str]:
    return pairs.culprits(list(map(PairResult.from_dict, results)))


def pair_cleared(results: Sequence[Result]) -> list[str]:
    return pairs.cleared(list(map(PairResult.from_dict, results)))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {it.__name__: it for it in (job_hosts, job_report, next_pairs, pair_cleared, pair_culprits)}
