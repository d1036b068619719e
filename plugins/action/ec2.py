"""Calls EC2 from Ansible's worker process where possible, whose Python is the one that has boto3."""

from __future__ import annotations

from ..module_utils.power import ec2
from .step import InProcessAction


class ActionModule(InProcessAction):
    argument_spec, answer = ec2.ARGUMENTS, staticmethod(ec2.answer)
