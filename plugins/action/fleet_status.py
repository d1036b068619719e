"""Asks the scheduler about all its nodes, from Ansible's worker process where possible."""

from __future__ import annotations

from ..module_utils.actions.fleet_status import FLEET_STATUS
from .step import InProcessAction


class ActionModule(InProcessAction):
    argument_spec, answer = FLEET_STATUS.argument_spec, FLEET_STATUS.answer
