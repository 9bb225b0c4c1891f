"""What the filters that are built around other filters have in common."""

import copy
from typing import Any

from tapwise.core.filter import Filter


def checked_copy(member: object, owner: object) -> Filter[Any]:
    """A copy of a filter that `owner` is to be built around."""
    name = type(owner).__name__
    if not isinstance(member, Filter):
        raise TypeError(f"{name} takes a filter, such as RLS(8), not {member!r}")
    if reason := member.exempt.get("target"):
        raise TypeError(f"{name} cannot take {type(member).__name__}: {reason}")
    return copy.deepcopy(member)


def at_work(copies: list[Filter[Any]], given: Filter[Any]) -> Any:
    """The copy of `given` that is learning, or a tuple with one for each output."""
    return tuple(copies) if len(copies) > 1 else (*copies, given)[0]
