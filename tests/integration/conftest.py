"""These tests need real programs, and fail where one is missing. .ci/run installs them."""

import pytest

from tests.support.commands import set_variables
from tests.support.kubernetes import Cluster
from tests.support.slurm import running


@pytest.fixture
def slurm(lab):
    """The lab's gpu01, scheduled by a real Slurm."""
    with running() as cluster:
        set_variables(lab, runbook_scheduler_environment=cluster.variables, runbook_drain_deadline=60)
        yield cluster


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("kubernetes"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture
def kubernetes(control_plane, monkeypatch):
    control_plane.reset()
    for name, value in control_plane.variables.items():
        monkeypatch.setenv(name, value)
    return control_plane
