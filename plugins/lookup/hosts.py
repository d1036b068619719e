from __future__ import annotations

from typing import Any, Mapping

from ansible.errors import AnsibleLookupError
from ansible.plugins.lookup import LookupBase

from ..plugin_utils.ansible_compat import internals, preload

DOCUMENTATION = r"""
name: hosts
short_description: A play's host pattern, or an error if the play would have no host
description:
  - Ansible skips a play that matches no host, and exits 0. Use this in the play's C(hosts) to fail instead.
  - With C(--syntax-check), C(--list-tasks) or C(--list-tags), it checks nothing.
author:
  - The gpu-runbooks maintainers
options:
  _terms:
    description: A group, or any host pattern. With O(parts), one that the inventory must have whatever the tags.
  parts:
    description:
      - For a playbook whose plays each have a tag. It maps each tag to its play's pattern.
      - Each play that the tags select needs a host in the inventory, and one of them needs a host within the limit.
    type: dict
    default: {}
  optional:
    description: The groups among O(parts) that an inventory may lack, unless their tag is asked for.
    type: list
    elements: str
    default: []
"""

EXAMPLES = r"""
- name: Reseat a cable
  hosts: "{{ lookup('gpu.runbooks.hosts', 'gpu_nodes') }}"
  roles:
    - site_reseat
"""

RETURN = r"""
_raw:
  description: The pattern. For O(parts), those of the plays that have hosts.
  type: list
  elements: str
"""


class LookupModule(LookupBase):
    def run(self, terms: list[Any], variables: Mapping[str, Any], **options: Any) -> list[str]:
        self.set_options(direct=options)
        parts = self.get_option("parts")
        if internals.is_listing_only():
            return [_text(list(parts.values()) or terms)]
        patterns = self._selected(parts, variables) if parts else [_text(terms)]
        for pattern in [*map(_text, terms), *patterns] if parts else patterns:
            if not self._has_host(pattern, variables, within_limit=False):
                raise _nothing_done(_why_none(pattern, variables))
        if not any(self._has_host(it, variables, within_limit=True) for it in patterns):
            names = " or ".join(map(repr, patterns))
            raise _nothing_done(f"--limit {variables.get('ansible_limit')!r} leaves no host of {names}")
        # A play's hosts are looked up in the main process, before its first task.
        preload.for_workers()
        return [_text(patterns)]

    def _selected(self, parts: Mapping[str, Any], variables: Mapping[str, Any]) -> list[str]:
        asked, skipped = variables["ansible_run_tags"], variables["ansible_skip_tags"]
        # A tag that is no play's may be a task's, in any play.
        tags = [tag for tag in parts if tag in asked or "all" in asked] or list(parts)
        selected = {tag: _text(parts[tag]) for tag in tags if tag not in skipped}
        absent = [it for it in self.get_option("optional") if not variables["groups"].get(it)]
        patterns = [pattern for tag, pattern in selected.items() if tag in asked or pattern not in absent]
        if not patterns:
            raise _nothing_done("the tags leave no play that has a host")
        return patterns

    def _has_host(self, pattern: str, variables: Mapping[str, Any], *, within_limit: bool) -> bool:
        groups = variables["groups"]
        # Until the play has its pattern, this is every host within the limit.
        candidates = variables["ansible_play_hosts_all"] if within_limit else groups["all"]
        if not set(candidates).isdisjoint(groups.get(pattern, ())):
            return True
        limit = variables.get("ansible_limit") if within_limit else None
        return internals.matches_a_host(self, pattern, groups, limit)


def _text(pattern: Any) -> str:
    """Ansible also takes a list of patterns."""
    return ",".join(map(_text, pattern)) if isinstance(pattern, (list, tuple)) else str(pattern or "")


def _why_none(pattern: str, variables: Mapping[str, Any]) -> str:
    groups = variables["groups"]
    if not groups["all"]:
        return f"the inventory has no host at all, so none in {pattern!r}. Give it with -i"
    if pattern in groups:
        return f"the inventory's group {pattern!r} is empty"
    known = [name for name, hosts in groups.items() if hosts and name != "all"]
    return f"the inventory has no group or host {pattern!r}. Its groups are {', '.join(known[:20])}"


def _nothing_done(why: str) -> AnsibleLookupError:
    return AnsibleLookupError(f"No host matches, so nothing was done: {why}.")
