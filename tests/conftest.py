import os
from functools import partial

import pytest
from hypothesis import settings

from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.store.database import Store
from tests.support.fleet import Fleet

settings.register_profile("seeded", derandomize=True, database=None, max_examples=150, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's own settings, state or inventory."""
    for name in [name for name in os.environ if name.startswith(("ANSIBLE_", "GPU_RUNBOOKS_", "SLURM_", "XDG_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home/state"))
    # Each playbook would otherwise compile the collection again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    # Tests share their cores, and Ansible would look for a task's result a thousand times a second.
    (tmp_path / "home/.ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.015\n")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def lab(tmp_path):
    return Lab.create(tmp_path / "the lab", nodes=2)


@pytest.fixture
def store(tmp_path):
    return Store.in_folder(tmp_path / "state")


@pytest.fixture
def make_fleet(store, monkeypatch):
    monkeypatch.setattr("gpu_runbooks.engine.execution._HEARTBEAT_SECONDS", 0)
    return partial(Fleet, store)
