"""The exception and the warning that linmix raises, and phrases that its messages share."""

import difflib
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

_INTERNAL = ("linmix", "contextlib", "functools", "numpy")  # the last three only as decorators of our functions


class InputError(ValueError):
    """A formula, data or an argument that linmix refuses. The message names the cause."""


class NoSuchAttributeError(InputError, AttributeError):
    """What only other kinds of result have. As an `AttributeError`, it lets `hasattr` and tab completion work."""


class FitWarning(UserWarning):
    """A result was returned, but some of its numbers are in doubt. A fit keeps these sentences among its `notes`.

    Examples
    --------
    >>> import warnings, linmix
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", linmix.FitWarning)  # stop at a doubtful fit
    ...     res = linmix.fit("weight ~ group", linmix.datasets.load("PlantGrowth"))
    """


def warn(*sentences: str) -> None:
    """Issue the sentences, if there are any, as one `FitWarning` at the line that called linmix."""
    if message := " ".join(sentences):
        frame, level = sys._getframe(), 1
        while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL:
            frame, level = frame.f_back, level + 1
        warnings.warn(message, FitWarning, stacklevel=level)


def some(items: Sequence[Any], limit: int = 5) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(repr(item) if isinstance(item, str) else str(item) for item in items[:limit]) + rest


def suggestion(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the choice nearest to a misspelt word, if one is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=cutoff)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
