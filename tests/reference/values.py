"""Read what the R scripts in this folder wrote, and match R's labels with ours."""

import json
import re
from pathlib import Path

import pandas as pd


def cases(name):
    """The cases in `name`.json."""
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text(encoding="utf-8"))["cases"]


def key(*labels):
    """What R's and our spelling have in common: `SexMale:age` and `age:Sex[T.Male]` have one key.

    Missing labels are skipped. The parts of an interaction are sorted, since lme4 calls `a/b` `b:a`.
    """
    plain = (re.sub(r"\[T\.|[][()` ]", "", str(label)) for label in labels if not pd.isna(label))
    return "|".join(":".join(sorted(label.split(":"))) for label in plain)


def keyed(values, *labels):
    """A dict of `values` by the `key` of the label columns."""
    by_key = {key(*row): value for value, *row in zip(values, *labels, strict=True)}
    assert len(by_key) == len(values), "two labels have one key"
    return by_key
