"""The errors that users can fix themselves."""

from enum import StrEnum
from typing import TypeVar

Choice = TypeVar("Choice", bound=StrEnum)


class BadInput(Exception):
    """A payload, setting or argument is wrong. The message names which; the command exits with 2."""


class TooLarge(BadInput):
    """A body exceeds a limit on its size or on the number of its entries."""


def choose(kind: type[Choice], text: str, option: str) -> Choice:
    """The member of `kind` that `text` names. `option` is the flag to blame if there is none."""
    try:
        return kind(text)
    except ValueError:
        raise BadInput(f"{option} must be one of {', '.join(kind)}") from None


class StateConflict(BadInput):
    """The incident, pause, breaker or rollout is not in a state that allows the action. The API answers 409."""
