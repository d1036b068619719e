"""One check, and the edit that takes it out."""

import ast
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Removal:
    """Without `becomes`, the statement that begins with `cut` is dropped. With it, that text is replaced."""

    guard: str
    file: str
    cut: str
    test: str
    function: str | None = None
    becomes: str | None = None
    # One of these three is set. The options with which the simulation shows a violation without this check;
    simulation: str = ""
    # what the simulation lacks for that;
    needs: str = ""
    # or the other guard that prevents the harm there.
    backed_by: str = ""

    def __str__(self) -> str:
        return f"{self.guard}: {self.function or Path(self.file).name}: {self.cut}"

    def applied_to(self, source: str) -> str:
        if not self.function:
            return self._replaced(source)
        function = self._only([it for it in ast.walk(ast.parse(source)) if getattr(it, "name", "") == self.function])
        lines = source.splitlines(keepends=True)
        if self.becomes is None:
            statements = (it for it in ast.walk(function) if isinstance(it, ast.stmt))
            node = self._only([it for it in statements if lines[it.lineno - 1].lstrip().startswith(self.cut)])
            text = f"{' ' * node.col_offset}pass\n"
        else:
            node, text = function, self._replaced("".join(lines[function.lineno - 1 : function.end_lineno]))
        return "".join([*lines[: node.lineno - 1], text, *lines[node.end_lineno :]])

    def _replaced(self, text: str) -> str:
        if text.count(self.cut) != 1:
            raise LookupError(f"{self}: found {text.count(self.cut)} times")
        return text.replace(self.cut, self.becomes or "")

    def _only(self, nodes: list[ast.stmt]) -> ast.stmt:
        if len(nodes) != 1:
            raise LookupError(f"{self}: found {len(nodes)} times")
        return nodes[0]


def load() -> list[Removal]:
    by_guard = yaml.safe_load(Path(__file__).with_name("removals.yml").read_text())
    return [Removal(guard, **it) for guard, its in by_guard.items() for it in its]
