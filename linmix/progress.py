"""A progress bar that costs nothing until a call has run for a while."""

from __future__ import annotations

import sys
import time
from typing import Any, Self

from linmix.exceptions import InputError

DELAY = 2.0  # seconds


class Progress:
    """Call it to count steps, inside a `with` block.

    `show` is the user's `progress=`: True for a bar at once, False for none, and None for one that appears after two
    seconds in a terminal or a notebook. Without a standard error stream, as under pythonw, there is never a bar.
    """

    def __init__(self, show: bool | None, title: str, unit: str, total: int | None = None) -> None:
        if not isinstance(show, bool | None):
            raise InputError(f"progress must be True, False or None, not {show!r}.")
        self._show, self._options = show, {"desc": title, "unit": f" {unit}", "total": total}
        self._show_at = time.monotonic() + (0 if show else DELAY)
        self._count = 0
        self._bar: Any = None

    def __call__(self, steps: int = 1) -> None:
        self._count += steps
        if self._bar is not None:
            self._bar.update(steps)
        elif self._show is not False and sys.stderr is not None and time.monotonic() >= self._show_at:
            from tqdm import tqdm

            # With `disable=None` tqdm draws only on a terminal, which a notebook's output is not.
            forced = self._show or "ipykernel" in sys.modules
            self._bar = tqdm(initial=self._count, leave=False, disable=False if forced else None, **self._options)  # type: ignore[call-overload]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()
