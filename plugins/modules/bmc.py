from __future__ import annotations

DOCUMENTATION = r"""
module: bmc
short_description: Check a node's BMC, or cycle its power
description:
  - Speaks Redfish or IPMI, from a host that can reach the BMC, so it works when the node is dead.
  - Refuses a BMC whose system UUID or serial is not the node's.
author:
  - The gpu-runbooks maintainers
attributes:
  check_mode:
    description: Reports what it would do, and changes nothing.
    support: full
options:
  state:
    description: The desired state.
    type: str
    required: true
    choices:
      checked: The BMC answers, and nothing says that it is another node's.
      explained: As V(checked), and the BMC is asked what last restarted the node.
      cycled: As V(checked), and the power has been off and is on.
  uuid:
    description: The node's system UUID, if known.
    type: str
  serial:
    description: The node's system serial, if known.
    type: str
  access:
    description: How to reach the BMC.
    type: dict
    suboptions:
      address:
        description: A host, with a port if need be, or for Redfish a URL.
        type: str
      protocol:
        description: The BMC's protocol. The default is Redfish.
        type: str
        choices: [redfish, ipmi]
      username:
        description: An account that may control power.
        type: str
      password:
        description: Its password.
        type: str
      system:
        description: The Redfish system's id, where the BMC has several.
        type: str
      validate_certs:
        description: Check the BMC's certificate. The default is true.
        type: bool
      ca_path:
        description: A file of certificates to trust.
        type: str
      ipmi_cipher:
        description: The IPMI cipher suite.
        type: int
      timeout:
        description: Seconds for one call.
        type: float
      power_timeout:
        description: Seconds for the power state to change.
        type: float
"""

EXAMPLES = r"""
- name: See that the BMC answers
  gpu.runbooks.bmc:
    state: checked
    access: {address: gpu01-bmc, username: runbooks, password: "{{ vault_bmc_password }}"}
  delegate_to: localhost
"""

RETURN = r"""
summary:
  description: What was found or done.
  returned: success
  type: str
is_on:
  description: Whether the power is on.
  returned: unless the power was cycled
  type: bool
other_cause:
  description: What last restarted the node, if the BMC knows that it was not one of its own power commands.
  returned: for O(state=explained)
  type: str
"""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils.power import client


def main() -> None:
    module = AnsibleModule(argument_spec=client.ARGUMENTS, supports_check_mode=True)
    module.exit_json(**client.answer(module.params, module.check_mode))


if __name__ == "__main__":
    main()
