"""Why a figure is null."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..settings.report import Report


@dataclass
class Gaps:
    site: Report
    # By the figure's path in the document.
    reasons: dict[str, str] = field(default_factory=dict)
    # About figures that are there, but should be read with care.
    warnings: list[str] = field(default_factory=list)

    def explain(self, figure: str, *settings: str, otherwise: str | None = None) -> None:
        """Names those of these settings that have no value. If all have one, the other reason holds."""
        unset = [f"report.{name}" for name in settings if getattr(self.site, name) is None]
        if reason := f"set {', '.join(unset)}" if unset else otherwise:
            self.reasons[figure] = reason
