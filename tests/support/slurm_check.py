"""Installs the quick check on a lab node without Ansible, and runs its scripts as slurmd does."""

import os
from pathlib import Path
from unittest.mock import patch

from ansible_collections.gpu.runbooks.plugins.module_utils.slurm_check.installation import Installation, Request
from tests.support.commands import execute


def share(lab, folder, node="gpu01"):
    """Gives a folder of this machine the same path on a lab node."""
    link = lab.node(node) / "root" / folder.relative_to("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(folder)


def plan(lab, folder, hooks, **request):
    """The folder is shared, and has a slurm.conf."""
    fields = {"hooks": hooks, "folder": f"{folder}/check", "conf": f"{folder}/slurm.conf", "edit_conf": True}
    with on_the_node(lab):
        return Installation(Request.from_dict({**fields, **request}))


def install(lab, folder, hooks, **request):
    planned = plan(lab, folder, hooks, **request)
    with on_the_node(lab):
        planned.apply()
    return planned


def on_the_node(lab):
    paths = {"GPU_RUNBOOKS_ROOT": "nodes/gpu01/root", "PATH": "bin", "PYTHONPATH": "lib"}
    return patch.dict(os.environ, {name: str(Path(lab.folder, path)) for name, path in paths.items()})


def call(script, *arguments):
    return execute(script, *arguments, env={"SLURMD_NODENAME": "gpu01"})
