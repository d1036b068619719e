"""The inventory's hosts, groups and racks. An untrusted name reaches --limit only once it is resolved to one host."""

from __future__ import annotations

import copy
import ipaddress
import json
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import Job, expand_hostlist
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings as NodeSettings

from ..errors import BadInput
from ..settings import Settings
from . import ansible

_LISTING_SECONDS = 300
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,252}", re.ASCII)
_WITH_PORT = re.compile(r"\[(?P<ipv6>[^\]]+)\](?::\d{1,5})?|(?P<name>[^:]+):\d{1,5}")
_LOOPBACK_NAME = re.compile(r"localhost\d?(\..*)?|.*\.localhost|ip6-(localhost|loopback)|127(\.\d+){1,3}")


@dataclass
class Listing:
    """The output of `ansible-inventory --list --export`."""

    document: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, settings: Settings) -> Listing:
        try:
            listed = subprocess.run(
                ["ansible-inventory", "--list", "--export", *ansible.arguments(settings)],
                env=ansible.environment(settings),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_LISTING_SECONDS,
                # Without a terminal, so that a prompt for a Vault password fails in place of waiting.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            raise BadInput(f"inventory: not listed within {_LISTING_SECONDS} s") from None
        if listed.returncode:
            raise BadInput(f"inventory: {ansible.complaint(listed.stderr)}")
        return cls(json.loads(listed.stdout))

    @cached_property
    def groups(self) -> list[str]:
        """The groups by variable precedence, highest first. Ansible ranks them by depth, and then by name."""
        depths, level = {}, {"all"}
        for depth in range(len(self.document) + 1):
            depths.update(dict.fromkeys(level, depth))
            level = {child for group in level for child in self.document.get(group, {}).get("children", ())}
        return sorted(depths, key=lambda group: (depths[group], group), reverse=True)

    def members(self, group: str) -> Iterator[str]:
        yield from map(plain, self.document.get(group, {}).get("hosts", ()))
        for child in self.document.get(group, {}).get("children", ()):
            yield from self.members(child)

    def groups_of(self, host: str) -> list[str]:
        return self._groups_by_host.get(host, [])

    def own_variables(self, host: str) -> Mapping[str, Any]:
        variables: Mapping[str, Any] = self.document.get("_meta", {}).get("hostvars", {}).get(host, {})
        return variables

    def variable(self, host: str, name: str) -> Any:
        """The host's value of a variable, with templates left unevaluated."""
        inherited = (self.document.get(group, {}).get("vars", {}) for group in self.groups_of(host))
        return next((plain(its[name]) for its in (self.own_variables(host), *inherited) if name in its), None)

    @cached_property
    def _groups_by_host(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for group in self.groups:
            for host in set(self.members(group)):
                found[host].append(group)
        return found


def plain(value: Any) -> Any:
    """Unwraps {"__ansible_unsafe": text}, which is how values from an inventory plugin are listed."""
    return value.get("__ansible_unsafe", value) if isinstance(value, dict) else value


class NoSuchNode(BadInput):
    """The name matches no node. Another label of the same alert may still match one."""


class Inventory:
    def __init__(
        self,
        aliases: Mapping[str, Sequence[str]],
        groups: Collection[str],
        group: str,
        listing: Listing | None = None,
    ) -> None:
        """`aliases` maps each node of the group to its other names."""
        self._aliases, self._listing = aliases, listing or Listing()
        self.nodes = list(aliases)
        self.groups, self._group = {"all", "ungrouped", *groups}, group
        self._by_name: dict[str, set[str]] = defaultdict(set)
        self._by_alias: dict[str, set[str]] = defaultdict(set)
        self._by_short_name: dict[str, set[str]] = defaultdict(set)
        self._with_domain: set[str] = set()
        for node, others in aliases.items():
            self._by_name[node.lower()].add(node)
            for name in map(_normalise, (node, *others)):
                self._by_alias[name].add(node)
                if not _address(name):
                    self._by_short_name[name.partition(".")[0]].add(node)
                    self._with_domain.update([node] if "." in name else [])

    @classmethod
    def load(cls, settings: Settings) -> Inventory:
        return cls.of(Listing.load(settings), settings)

    @classmethod
    def of(cls, listing: Listing, settings: Settings) -> Inventory:
        aliases = {node: _aliases(listing.own_variables(node)) for node in listing.members(settings.group)}
        if not aliases:
            raise BadInput(f"group: the inventory has no host in {settings.group!r}; check `inventory` and `group`")
        return cls(aliases, listing.groups, settings.group, listing)

    def resolve(self, given: str) -> str:
        name = _normalise(given)
        if not (_PLAIN_NAME.fullmatch(name) or _address(name)) or (given in self.groups and name not in self._by_name):
            raise NoSuchNode(f"{given[:80]!r} is a pattern or a group, not the name of one node")
        if _is_loopback(name):
            raise NoSuchNode(f"{given!r} is a loopback name, which would mean the controller")
        found = self._by_name.get(name) or self._by_alias.get(name) or self._match_short_name(name)
        found = {given} if given in found else found
        if not found:
            raise NoSuchNode(f"{given!r} is not in the inventory's group {self._group}")
        if len(found) > 1:
            raise BadInput(f"{given!r} is ambiguous: it could be {' or '.join(sorted(found)[:5])}")
        (node,) = found
        if node in self.groups or not _PLAIN_NAME.fullmatch(node) or _is_loopback(node.lower()):
            raise BadInput(f"Ansible would not take the inventory name {node!r} for one remote host; rename it")
        return node

    def nodes_of(self, jobs: Iterable[Job]) -> set[str]:
        """The nodes of the jobs that span several. A name that is not one node's is left out."""
        found = set()
        for name in (name for job in jobs if job.nodes > 1 for name in expand_hostlist(job.node_list)):
            with suppress(BadInput):
                found.add(self.resolve(name))
        return found

    def groups_of(self, node: str) -> set[str]:
        return set(self._listing.groups_of(node))

    @cached_property
    def racks(self) -> dict[str, str]:
        """The rack of each node that has one."""
        racks = {node: self._listing.variable(node, "runbook_rack") for node in self.nodes}
        for node, rack in racks.items():
            if not isinstance(rack, str | int | None) or "{" in str(rack):
                raise BadInput(f"runbook_rack of {node} must be a plain name, with no template in it")
        return {node: str(rack) for node, rack in racks.items() if rack not in (None, "")}

    @cached_property
    def rack_sizes(self) -> Counter[str]:
        return Counter(self.racks.values())

    def with_domains(self, domains: Mapping[str, tuple[str, int]]) -> Inventory:
        """This inventory, with each node's NVLink domain and its size as the rack of a node that has none."""
        learned = {node: it for node, it in domains.items() if node in self._aliases and node not in self.racks}
        if not learned:
            return self
        merged = copy.copy(self)
        merged.racks = self.racks | {node: name for node, (name, _) in learned.items()}
        # Only nodes that have been inspected are known, so IMEX's count is the better one.
        merged.rack_sizes = Counter(merged.racks.values()) | Counter(dict(sorted(learned.values())))
        return merged

    def pattern_of(self, node: str) -> str:
        """A regular expression for the names by which an alert may call this node, and no other."""
        full = set(map(_normalise, (node, *self._aliases.get(node, ()))))
        short = {name.partition(".")[0] for name in full if not _address(name)}
        domain = "" if node in self._with_domain else r"(\.[^:]+)?"
        forms = {
            *(re.escape(name) for name in full if self._by_alias[name] == {node} and not _is_loopback(name)),
            *(re.escape(it) + domain for it in short if self._by_short_name[it] == {node} and not _is_loopback(it)),
        }
        return rf"(?i)\[?({'|'.join(sorted(forms | {re.escape(node)}))})\]?(:\d+)?"

    def may_have_on_hold(self, node: str) -> bool:
        return bool(self._listing.variable(node, "runbook_on_hold"))

    @cached_property
    def clusters(self) -> list[list[str]]:
        """The nodes that have a scheduler, grouped by the variables that lead to it."""
        clusters = defaultdict(list)
        for node in self.nodes:
            values = [self._listing.variable(node, f"runbook_scheduler{it}") for it in ("", "_host", "_environment")]
            # A template's value depends on the variables that it names.
            named = re.findall(r"[A-Za-z_]\w*", " ".join(re.findall(r"\{[{%](.*?)[%}]\}", str(values))))
            if values[0] not in (None, "none", "unset"):
                clusters[str([*values, *(self._listing.variable(node, it) for it in named)])].append(node)
        return list(clusters.values())

    def scheduler_name(self, node: str, known: Container[str]) -> str | None:
        """Which of a scheduler's names is this node's."""
        names = self._listing.variable(node, "runbook_scheduler_node"), node.partition(".")[0], node
        return next((it for it in (*names, *self._aliases[node]) if isinstance(it, str) and it in known), None)

    def has_gpu_count(self, node: str) -> bool:
        return self._listing.variable(node, "runbook_expected_gpus") not in (None, 0, "0")

    def diagnosis_settings(self, node: str) -> NodeSettings:
        """The node's rules and thresholds from the inventory, with templates left unevaluated."""
        chosen = {name: self._listing.variable(node, f"runbook_{name}") or {} for name in ("rules", "thresholds")}
        for name, value in chosen.items():
            if not isinstance(value, dict):
                raise BadInput(f"runbook_{name} of {node} must be a plain mapping to be read without Ansible")
        return NodeSettings.from_dict(chosen)

    def _match_short_name(self, name: str) -> set[str]:
        """A short name matches a full one, and the other way round. Two domains that differ never match."""
        short, _, domain = name.partition(".")
        found = set() if _address(name) else self._by_short_name.get(short, set())
        return found - self._with_domain if domain else found


def validate_inventory(settings: Settings, inventory: Inventory) -> Inventory:
    """Reject a misspelt group or an unreadable rack, either of which would silently disable a guard."""
    for group in (group for rule in settings.modes for group in rule.groups):
        if group not in inventory.groups:
            raise BadInput(f"modes: the inventory has no group {group!r}")
    _ = inventory.racks
    return inventory


def load_validated_inventory(settings: Settings) -> Inventory:
    return validate_inventory(settings, Inventory.load(settings))


def _normalise(given: str) -> str:
    name = given.strip().lower()
    ported = _WITH_PORT.fullmatch(name)
    name = (ported["ipv6"] or ported["name"]) if ported else name
    return str(_address(name) or name.removesuffix("."))


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return (address.is_loopback or address.is_unspecified) if address else bool(_LOOPBACK_NAME.fullmatch(name))


def _aliases(variables: Mapping[str, Any]) -> list[str]:
    extra = variables.get("runbook_aliases", [])
    named = (variables.get("ansible_host"), variables.get("runbook_scheduler_node"))
    values = (*named, *(extra if isinstance(extra, list) else [extra]))
    return [text for text in map(plain, values) if isinstance(text, str) and "{" not in text]


class Names(dict[str, str]):
    """Maps each spelling of a node to one name: the inventory's, or else the first spelling seen, ignoring case."""

    def __init__(self, inventory: Inventory | None, known: Sequence[str] = ()) -> None:
        super().__init__((node, node) for node in (inventory.nodes if inventory else ()))
        self._inventory = inventory
        self._spellings = {name.lower(): name for name in reversed(known)}

    def __missing__(self, given: str) -> str:
        self[given] = self._spellings.setdefault(given.lower(), given)
        if self._inventory:
            with suppress(BadInput):
                self[given] = self._inventory.resolve(given)
        return self[given]
