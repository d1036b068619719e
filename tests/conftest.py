import os
import py_compile
from functools import partial
from pathlib import Path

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
    for name in [name for name in os.environ if name.startswith(("ANSIBLE_", "GPU_RUNBOOKS_", "SLURM_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home/state"))
    # Each playbook would otherwise compile the collection again.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def caches(tmp_path_factory):
    return tmp_path_factory.mktemp("packed"), tmp_path_factory.mktemp("compiled")


@pytest.fixture(autouse=True)
def quick_playbooks(isolated, caches, monkeypatch):
    """Half of a playbook's work is the same each time. The packaging and Molecule tests do without this."""
    (packed, compiled), helpers = caches, Path(__file__).with_name("support") / "caches"
    callbacks = Path.home() / ".ansible/plugins/callback"
    callbacks.mkdir(parents=True)
    (callbacks / "packed_modules.py").write_bytes((helpers / "packed_modules.py").read_bytes())
    (callbacks / "packed").symlink_to(packed)
    (Path.home() / ".ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.01\n")
    install = Lab._install_programs

    def install_with_the_cache(lab):
        install(lab)
        start_up = lab.folder / "lib/sitecustomize.py"
        cache = f"{(helpers / 'compiled_sources.py').read_text()}\nkeep_in({str(compiled)!r})\n"
        start_up.write_text(start_up.read_text() + cache)
        py_compile.compile(str(start_up))

    monkeypatch.setattr(Lab, "_install_programs", install_with_the_cache)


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
