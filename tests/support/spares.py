"""Drives a spare pool as the role does, over any scheduler."""

import time

from ansible_collections.gpu.runbooks.plugins.module_utils.actions.spares import Pool, Readiness
from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.fence import Fence, Policy
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Run
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.scheduler import is_parked

NAMES = ["gpu01", "gpu02", "gpu03", "gpu04"]


class Site:
    def __init__(self, connect, timeout=1):
        self.connect, self.timeout = connect, timeout
        self.readiness = {name: Readiness(whole_gpus=8) for name in NAMES}

    def pool(self, node, name="h100", **options):
        return Pool(
            name, self.connect, node, Run("spares", "0a1b", "7"), self.timeout, readiness=self.readiness, **options
        )

    def park(self, *nodes, **options):
        for node in nodes:
            self.pool(node, **options).add(node)

    def remove(self, node, **options):
        self.pool(node, **options).remove(node)

    def fence(self, node, runbook="gpu_reset"):
        run = Run(runbook, "2c3d", "8", expires_at=time.time() + 600, validated=True)
        fence = Fence(self.connect(node, 8), run, Policy(timeout=self.timeout))
        fence.apply()
        return fence

    def hold(self, *nodes):
        for node in nodes:
            self.fence(node).hold("fault_persists")

    def cover(self, node, **options):
        pool = self.pool(node, **options)
        pool.cover(pool.survey())
        return said(pool)

    def refill(self, **options):
        pool = self.pool("gpu01", **options)
        pool.refill(pool.survey())
        return said(pool)

    @property
    def nodes(self):
        return self.connect("gpu01", 0).survey()

    @property
    def stand_ins(self):
        return {name: it.tag.covers for name, it in self.nodes.items() if it.tag.pool and not it.fenced}

    @property
    def reserve(self):
        return [name for name, it in self.nodes.items() if is_parked(it) and it.tag.is_reserve]


def said(pool):
    return "; ".join(step.summary for step in pool.run.steps)
