"""What the manual names exists."""

import re
from importlib.util import find_spec

import pytest
from typer.main import get_command

from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import COMPONENTS
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.named import RULES
from gpu_runbooks.cli.app import app
from tests.support.commands import ROOT

PAGES = {path: path.read_text() for path in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"))}


def named(pattern):
    return [(page, found) for page, text in PAGES.items() for found in re.findall(pattern, text, re.MULTILINE)]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", re.sub(r"(?s)```.*?```", "", PAGES[page]), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def test_every_link_leads_to_a_file_and_its_heading():
    links = named(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
    targets = [(page.name, (page.parent / file).resolve() if file else page, anchor) for page, (file, anchor) in links]
    assert len(targets) > 100
    assert [
        (*it, anchor) for *it, anchor in targets if not it[1].exists() or (anchor and anchor not in anchors(it[1]))
    ] == []


def test_no_page_has_two_headings_with_one_anchor():
    assert [(page.name, it) for page in PAGES for it in anchors(page) if anchors(page).count(it) > 1] == []


@pytest.mark.parametrize(("index", "pages"), [("index.md", "*.md"), ("runbooks.md", "runbooks/*.md")])
def test_every_page_is_listed(index, pages):
    docs = ROOT / "docs"
    listed = {docs / it for it in re.findall(r"^\| \[.+?\]\((.+?)\)", PAGES[docs / index], re.MULTILINE)}
    assert set(docs.glob(pages)) - listed - {docs / index} == set()


def test_the_list_of_rule_names_is_the_codes():
    section = PAGES[ROOT / "docs/diagnosis.md"].partition("### Rule names")[2].partition("\n#")[0]
    section += PAGES[ROOT / "docs/components.md"]
    listed = re.findall(r"^\| `(\w+)` \| .+ \| (\w+) \| (?:`(\w+)` )?\|$", section, re.MULTILINE)
    rules = RULES | {name: rule for component in COMPONENTS for name, rule in component.rules.items()}
    assert sorted(listed) == sorted((name, it.verdict.value, it.runbook or "") for name, it in rules.items())


def test_every_source_path_exists():
    paths = [it for _, it in named(r"`((?:plugins|gpu_runbooks|roles|tests|deploy|benchmarks)/[\w/.-]+)`")]
    assert len(paths) > 10
    assert [it for it in paths if not (ROOT / it).exists()] == []


def test_every_page_that_the_code_points_to_exists():
    folders = ("benchmarks", "gpu_runbooks", "inventories", "plugins", "roles")
    sources = [path for it in folders for path in (ROOT / it).rglob("*") if path.suffix in (".py", ".yml", ".j2")]
    text = " ".join(path.read_text() for path in (*sources, *ROOT.glob("playbooks/*.yml"), ROOT / "Containerfile"))
    links = {(ROOT / page, anchor) for page, anchor in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", text)}
    assert len(links) > 20
    assert [(page, it) for page, it in links if page not in PAGES or (it and it not in anchors(page))] == []


def test_every_playbook_and_benchmark_exists():
    files = [it for _, it in named(r"\b(?:playbooks/\w+\.yml|benchmarks/\w+\.py)")]
    assert len(files) > 20
    assert [it for it in files if not (ROOT / it).exists() and "NAME" not in it] == []
    assert [it for _, it in named(r"-m (benchmarks\.[a-z_]+)") if not find_spec(it)] == []


def test_every_command_has_the_options_that_it_is_shown_with():
    root, lines = get_command(app), named(r"(?:^|`|\| |run |&& )gpu-runbooks ([^`#|&>\n]+)")
    assert len(lines) > 30
    for page, line in lines:
        command, known = root, {"--help"}
        for word in [*re.sub(r"\[?--config \S+|[\[\]]", "", line).split(), ""]:
            known.update(name for option in command.params for name in option.opts)
            # AWX's templates are called "gpu-runbooks NAME" too.
            if word.startswith("--") or (word.islower() and hasattr(command, "commands") and page.name != "awx.md"):
                command = getattr(command, "commands", {}).get(word, command)
                assert word in (*known, command.name), f"{page.name}: gpu-runbooks {line}"


def test_every_variable_is_one_that_a_role_or_playbook_knows():
    sources = [
        path
        for it in (
            "roles/**/*.yml",
            "roles/**/*.j2",
            "playbooks/*.yml",
            "plugins/plugin_utils/ansible_compat/*.py",
            "gpu_runbooks/executors/*.py",
            "gpu_runbooks/inventory/*.py",
        )
        for path in ROOT.glob(it)
    ]
    known = set(re.findall(r"\w+", " ".join(path.read_text() for path in sources)))
    variables = named(r"\b(?:runbook|burn_in|health_check|slurm_check|monitoring|dcgm_exporter|configure_awx)_\w+")
    assert len(variables) > 100
    assert [(page.name, it) for page, it in variables if it not in known] == []
