"""Manages hot spares from Ansible's worker process where possible, which is faster than running the module."""

from __future__ import annotations

from ..module_utils.actions.spare_step import SPARE
from .step import InProcessAction


class ActionModule(InProcessAction):
    argument_spec, answer = SPARE.argument_spec, SPARE.answer
