"""Figures in words, for the terminal and the page alike."""

from __future__ import annotations

UNKNOWN = "-"
_LONGEST_NAME = 120


def length(hours: float | None) -> str:
    if hours is None:
        return UNKNOWN
    for unit, size, below in (("s", 1 / 3600, 120), ("min", 1 / 60, 120), ("h", 1, 48)):
        if (amount := round(hours / size, 1)) < below:
            return f"{amount:g} {unit}"
    return f"{hours / 24:,.1f}".removesuffix(".0") + " d"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    digits = 0 if value >= 1000 else 1 if value >= 10 else 2 if value >= 0.1 else 4
    written = f"{value:,.{digits}f}"
    return written.rstrip("0").removesuffix(".") if digits else written


def money(value: float | None, currency: str = "") -> str:
    return UNKNOWN if value is None else f"{value:,.{0 if value >= 1000 else 2}f} {currency}".rstrip()


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def counted(count: float, thing: str) -> str:
    return f"{number(count)} {thing}{'' if count == 1 else 's'}"


def moment(stamp: str) -> str:
    return stamp[:16].replace("T", " ")


def name(text: str | None, otherwise: str = UNKNOWN) -> str:
    """On one line, with nothing that could turn the text around it backwards."""
    words = " ".join("".join(char if char.isprintable() else " " for char in text or "").split())
    return words[: _LONGEST_NAME - 1] + "…" if len(words) > _LONGEST_NAME else words or otherwise
