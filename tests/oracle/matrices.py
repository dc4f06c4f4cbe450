"""X, Z and the response, for the part of R's formula language that patsy shares."""

import re

import numpy as np
import pandas as pd
import patsy

_FUNCTIONS = patsy.EvalEnvironment([{"factor": patsy.builtins.C, "log": np.log}])
_RANDOM_TERM = re.compile(r"(\w*)\((.*?) (\|\|?) ([^,]*)(?:, (?:hom|d) = (\w+))?\)")


class Columns:
    """The model matrix of a formula's right side, coded as in `data`, for any rows."""

    def __init__(self, terms, data):
        self._info = patsy.dmatrix(terms, data, _FUNCTIONS).design_info
        self.names = self._info.column_names

    def __call__(self, rows, names=None):
        matrix = (
            np.asarray(patsy.build_design_matrices([self._info], rows)[0]) if self.names else np.empty((len(rows), 0))
        )
        return matrix if names is None else matrix[:, [self.names.index(name) for name in names]]


def levels_of(rows, group):
    """Each row's level of a grouping factor, which for `a:b` is the text "1:2"."""
    return rows[group.split(":")].astype(str).agg(":".join, axis=1) if ":" in group else rows[group]


class RandomTerm:
    """`structure(columns | group)`. `relationship` is the covariance among the levels, and by default the identity."""

    def __init__(self, structure, columns, group, option, data, relationship):
        self.structure, self.columns, self.group = structure, Columns(columns, data), group
        self.one_variance = option == "TRUE" if option else structure == "ar1"
        self.rank = int(option or 2) if structure == "rr" else None
        self.names = self.columns.names
        relationship = getattr(relationship, "relationship", relationship)  # of a pedigree
        observed = levels_of(data.sort_values(group.split(":")), group).unique()
        self.levels = list(observed) if relationship is None else sorted(relationship.index)
        self.relationship = (
            np.eye(len(self.levels)) if relationship is None else relationship.loc[self.levels, self.levels].to_numpy()
        )

    def matrix(self, rows):
        """The term's part of Z, level by level."""
        indicators = np.equal.outer(levels_of(rows, self.group).to_numpy(object), np.array(self.levels, object))
        return (indicators[:, :, None] * self.columns(rows)[:, None]).reshape(len(rows), -1)


def _summands(text):
    """The parts between the plus signs that stand outside all brackets."""
    depths = np.cumsum([(sign == "(") - (sign == ")") for sign in text])
    cuts = [i for i, sign in enumerate(text) if sign == "+" and not depths[i]]
    return [text[start + 1 : stop].strip() for start, stop in zip([-1, *cuts], [*cuts, None], strict=True)]


class Matrices:
    """A formula on some data, none of which are missing. `cov` is as in `linmix.fit`."""

    def __init__(self, formula, data, cov=None):
        response, right = formula.split("~")
        fixed, self._offsets, self.terms = [], [], []
        for term in _summands(right):
            if random := _RANDOM_TERM.fullmatch(term):
                structure, columns, bar, grouping, option = random.groups()
                structure, nested = structure or ("diag" if bar == "||" else "us"), grouping.split("/")
                for depth in range(len(nested), 0, -1):  # a/b is b:a and then a
                    group = ":".join(reversed(nested[:depth]))
                    self.terms.append(RandomTerm(structure, columns, group, option, data, (cov or {}).get(group)))
            elif term.startswith("offset("):
                self._offsets.append(term.removeprefix("offset"))
            else:
                fixed.append(term)
        self.fixed = Columns(" + ".join(fixed) or "1", data)
        self.y = data[response.strip()].to_numpy(float) - self.offset(data)
        keys = [(term.group, level, name) for term in self.terms for level in term.levels for name in term.names]
        self.effects = pd.DataFrame(keys, columns=["group", "level", "term"])  # of the columns of Z

    def offset(self, rows):
        return sum((rows.eval(each).to_numpy() for each in self._offsets), np.zeros(len(rows)))

    def Z(self, rows):
        return np.hstack([np.empty((len(rows), 0)), *(term.matrix(rows) for term in self.terms)])
