"""The body of the ec2 module. EC2 moves an instance to another host when it is stopped and started."""

from __future__ import annotations

import importlib
import time
from typing import Any, Callable, Mapping

from ..base import host
from ..model.outcome import Reason, Stop

ARGUMENTS = {
    "state": {"type": "str", "required": True, "choices": ["checked", "replaced"]},
    **{name: {"type": "str", "default": ""} for name in ("instance_id", "region", "asset_tag")},
    "names": {"type": "list", "elements": "str", "default": []},
    "timeout": {"type": "float", "default": 1200},
}
# EC2 may find a host a moment later.
_NO_CAPACITY = ("InsufficientInstanceCapacity", "InsufficientHostCapacity", "InsufficientCapacity")
_PAUSE_SECONDS = 15


def answer(parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    replaces = parameters["state"] == "replaced"
    try:
        boto3, errors = importlib.import_module("boto3"), importlib.import_module("botocore.exceptions")
    except ImportError:
        return _cannot("EC2 needs boto3 on the controller: install gpu-runbooks[ec2].").as_result()
    try:
        if not parameters["instance_id"]:
            raise _cannot("runbook_provider has no instance_id.")
        client = boto3.client("ec2", region_name=parameters["region"] or None)
        instance = Instance(client, parameters["instance_id"], parameters["timeout"])
        instance.require_replaceable(parameters["asset_tag"], parameters["names"])
        if replaces and not check_mode:
            instance.move()
    except (errors.BotoCoreError, errors.ClientError) as error:
        reason = Reason.PROVIDER_FAILED if replaces else Reason.NO_PROVIDER
        return Stop(reason, f"EC2: {str(error).rstrip('.')}. Check the instance, and run again.").as_result()
    except Stop as stop:
        return stop.as_result()
    return {"changed": replaces}


class Instance:
    def __init__(self, client: Any, instance_id: str, timeout: float) -> None:
        self._client, self._id, self._timeout = client, instance_id, timeout

    def require_replaceable(self, asset_tag: str, names: list[str]) -> None:
        """Everything that could keep it from being started again is checked before it is stopped."""
        found = self._describe()
        tags = {tag["Key"]: tag["Value"] for tag in found.get("Tags", ())}
        addresses = [found.get(f"{kind}{what}") for kind in ("Private", "Public") for what in ("IpAddress", "DnsName")]
        aliases = {self._id, tags.get("Name"), *addresses, found.get("PrivateDnsName", "").partition(".")[0]}
        # A node that answers gives its instance's id as its board's asset tag. A dead one has only its names.
        if asset_tag != self._id if asset_tag.startswith("i-") else aliases.isdisjoint(filter(None, names)):
            raise _cannot(f"The instance {self._id} is not this node. Correct runbook_provider.")
        obstacles = {
            "is terminated": found["State"]["Name"] in ("shutting-down", "terminated"),
            "has its root on an instance store": found.get("RootDeviceType") != "ebs",
            "is a Spot Instance": found.get("InstanceLifecycle") == "spot",
            "is in an Auto Scaling group, which would terminate it": "aws:autoscaling:groupName" in tags,
        }
        for why in (why for why, applies in obstacles.items() if applies):
            raise _cannot(f"The instance {self._id} {why}, so it cannot be stopped and started. Use another provider.")
        for action in (self._client.stop_instances, self._client.start_instances):
            self._call(action, "DryRunOperation", "IncorrectInstanceState", DryRun=True)

    def move(self) -> None:
        """An instance that a killed run has stopped is only started."""
        deadline = time.monotonic() + self._timeout
        if self._state() not in ("stopping", "stopped"):
            # With Force, EC2 still tries a clean shutdown first, and does not wait for a hung guest for ever.
            self._call(self._client.stop_instances, Force=True)
        self._await("stopped", lambda: self._state() == "stopped", deadline)
        self._await("given a host", lambda: self._call(self._client.start_instances, *_NO_CAPACITY), deadline)
        self._await("running", lambda: self._state() == "running", deadline)

    def _await(self, what: str, is_done: Callable[[], bool], deadline: float) -> None:
        if not host.poll(is_done, bool, deadline - time.monotonic(), longest_pause=_PAUSE_SECONDS):
            problem = f"After {self._timeout:g} s the instance {self._id} is {self._state()}, and was not {what}."
            raise Stop(Reason.PROVIDER_FAILED, f"{problem} Run replace_node again.")

    def _call(self, action: Callable[..., object], *expected_errors: str, **options: bool) -> bool:
        try:
            action(InstanceIds=[self._id], **options)
        except self._client.exceptions.ClientError as error:
            if error.response["Error"]["Code"] not in expected_errors:
                raise
            return False
        return True

    def _state(self) -> str:
        return str(self._describe()["State"]["Name"])

    def _describe(self) -> dict[str, Any]:
        for reservation in self._client.describe_instances(InstanceIds=[self._id])["Reservations"]:
            return dict(reservation["Instances"][0])
        raise _cannot(f"EC2 has no instance {self._id}. Correct runbook_provider.")


def _cannot(message: str) -> Stop:
    return Stop(Reason.NO_PROVIDER, message)
