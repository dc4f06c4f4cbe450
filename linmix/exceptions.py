"""The one exception that linmix raises for what it is given, and phrases that its messages share."""

import difflib
from collections.abc import Iterable, Sequence
from typing import Any


class InputError(ValueError):
    """A formula, data or an argument that linmix refuses. The message names the cause."""


def some(items: Sequence[Any], limit: int = 5) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(repr(item) if isinstance(item, str) else str(item) for item in items[:limit]) + rest


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the choice nearest to a misspelt word, if one is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=cutoff)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
