"""Ansible takes a play's nodes through each task together, so a node's lease must outlast the others' tests."""

from __future__ import annotations

import math

from ..module_utils.evidence.proof import Level


def longest_wait(nodes: int, forks: int, own_step: float = 0) -> float:
    longest_step = max(own_step, Level.DEEP.load_seconds + Level.DEEP.dcgm_seconds)
    return math.ceil(nodes / forks) * longest_step if nodes > 1 else 0
