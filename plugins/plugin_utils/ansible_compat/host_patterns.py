"""What the hosts lookup needs beyond the lookup plugin API: Ansible's own pattern matching and its command line."""

from __future__ import annotations

from typing import Mapping, Sequence

from ansible import context
from ansible.inventory.manager import InventoryManager, split_host_pattern
from ansible.plugins.lookup import LookupBase


def is_listing_only() -> bool:
    """Whether ansible-playbook was started with --syntax-check, --list-tasks or --list-tags."""
    return any(map(context.CLIARGS.get, ("syntax", "listtasks", "listtags")))


def matches_a_host(lookup: LookupBase, pattern: str, groups: Mapping[str, Sequence[str]], limit: str | None) -> bool:
    inventory = InventoryManager(lookup._loader, parse=False)
    for group, hosts in groups.items():
        inventory.add_group(group)
        for host in hosts:
            inventory.add_host(host, group=group)
    inventory.subset(limit)
    return bool(pattern and inventory.get_hosts(split_host_pattern(pattern)))
