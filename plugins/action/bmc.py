"""Calls the BMC from Ansible's worker process where possible, so that the BMC password is written to no file."""

from __future__ import annotations

from ..module_utils.power import client
from .step import InProcessAction


class ActionModule(InProcessAction):
    argument_spec, answer = client.ARGUMENTS, staticmethod(client.answer)
