from __future__ import annotations

DOCUMENTATION = r"""
module: ec2
short_description: Move an EC2 instance to another host
description:
  - Stops the instance and starts it again. Its EBS volumes and private address stay, and its instance store is lost.
  - It first checks that the instance is the node, that it can be stopped and started, and that both are permitted.
  - Credentials come from boto3's usual sources.
requirements: [boto3]
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      checked: The instance could be replaced. Nothing is changed.
      replaced: The instance was stopped, and is running again.
  instance_id:
    description: The instance.
    type: str
    default: ''
  region:
    description: Its region. By default that of boto3's configuration.
    type: str
    default: ''
  asset_tag:
    description: The asset tag that the node reports for its board, which on EC2 is the instance's id.
    type: str
    default: ''
  names:
    description: For a node that reports no asset tag. One of these must be the instance's id, address or Name tag.
    type: list
    elements: str
    default: []
  timeout:
    description: Seconds for the stop and the start together.
    type: float
    default: 1200
"""

EXAMPLES = r"""
- name: Check that the instance could be replaced
  gpu.runbooks.ec2:
    state: checked
    instance_id: "{{ instance_id }}"
    names: ["{{ inventory_hostname }}"]
  delegate_to: localhost
"""

RETURN = r"""
stop_reason:
  description: The reason code of a failure.
  returned: failure
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.power import ec2


def main() -> None:
    module = AnsibleModule(argument_spec=ec2.ARGUMENTS, supports_check_mode=True)
    module.exit_json(**ec2.answer(module.params, module.check_mode))


if __name__ == "__main__":
    main()
