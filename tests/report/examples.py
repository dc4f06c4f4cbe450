"""Summaries filled with R's values, and the text that R prints for them; printed.R writes both."""

import json
from pathlib import Path
from types import SimpleNamespace

import pandas as pd

from linmix.inference.fixed.testers import T_COLUMNS
from linmix.report.summary import Summary

PRINTED = json.loads(Path(__file__).with_name("printed.json").read_text(encoding="utf-8"))
SLOPES = "Reaction ~ Days + (Days | Subject)"
PLANTS = "weight ~ group"


def from_r(model, **changes):
    values = {name: value for name, value in model.items() if name != "printed"}
    values["coefficients"] = pd.DataFrame(model["coefficients"]).set_index("_row").reindex(columns=T_COLUMNS)
    if "varcorr" in model:
        values["varcorr"] = pd.DataFrame(model["varcorr"])
    else:
        values["explained"] = SimpleNamespace(**model["explained"])
    return Summary(**values | changes)


def example(name, /, **changes):
    """The first model with that formula."""
    return from_r(next(model for model in PRINTED["models"] if model["formula"] == name), **changes)


def varcorr(*rows):
    return pd.DataFrame(rows, columns=["group", "term1", "term2", "vcov", "sdcor"])


def lines(report):
    """The text, without its alignment."""
    return [" ".join(line.split()) for line in report.as_text().splitlines()]
