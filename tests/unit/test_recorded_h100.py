"""Readings of a working H100 SXM, passed through to a virtual machine, on driver 580.

Its ids are replaced, and the list of supported clocks is cut.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import load_checks, smi
from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Trial
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Snapshot

RECORDING = Path(__file__).parents[1] / "data/h100"
READINGS = json.loads((RECORDING / "readings.json").read_text())


@pytest.fixture
def snapshot():
    return Snapshot.from_dict(READINGS["snapshot"])


def test_it_is_healthy_without_nvlinks_a_fabric_or_a_fan(snapshot):
    diagnosis = diagnose(snapshot, NodeHistory(), Settings())
    assert (diagnosis.verdict, diagnosis.findings) == (Verdict.HEALTHY, [])


def test_nvidia_smi_agrees_with_nvml(snapshot):
    (from_smi,) = smi.parse((RECORDING / "nvidia-smi.xml").read_text()).gpus
    # The report lists no NVLinks and has no status without a fabric; the power was read a moment apart.
    assert from_smi == replace(snapshot.gpus[0], nvlinks=None, fabric_status=None, power_mw=129_570)


def test_its_load_test_passes(snapshot):
    trial = Trial.from_dict(READINGS["trial"])
    assert trial.passed
    assert not list(load_checks.check([trial], snapshot, snapshot, NodeHistory(), Thresholds()))
