"""A person undrains the node after all is prepared, just before the act."""

import pytest

from tests.support.commands import break_node, machine, playbook

UNDRAIN_ONCE_PREPARED = """#!/bin/sh
if grep -qs '"intent"' '{node}/root/var/lib/gpu-runbooks/ledger.json' && mkdir '{node}/undrained' 2>/dev/null; then
  "$0" update NodeName=gpu01 State=RESUME
fi
"""


@pytest.mark.parametrize(
    ("runbook", "fault"),
    [
        ("gpu_reset", "xid119"),
        ("driver_reload", "driver_mismatch"),
        ("drain_and_reboot", "xid79"),
        ("power_cycle", "xid79_cold"),
    ],
)
def test_the_act_is_cancelled_and_all_is_put_back(lab, runbook, fault):
    break_node(lab, fault)
    before, scontrol = machine(lab).services, lab.folder / "bin/scontrol"
    scontrol.write_text(UNDRAIN_ONCE_PREPARED.format(node=lab.node("gpu01")) + scontrol.read_text())
    done = playbook(lab, runbook)
    assert "cancelled (fence_lifted)" in done.stdout, done.stdout
    assert (machine(lab).actions, machine(lab).drain_reason, machine(lab).services) == ([], None, before)
    assert lab.show()["gpu01"]["in_service"]
