"""Numbers as R prints them: a column shares its decimals, the fewest that give each entry its significant digits."""

import math
import sys
from collections.abc import Iterable, Sequence

DIGITS = 4
"""Significant digits in the summaries of lm and lmer."""

STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
STARS_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def column(values: Iterable[float], digits: int = DIGITS) -> list[str]:
    """Format numbers alike, to `digits` significant digits, in fixed notation unless scientific is narrower.

    >>> column([0.009206, 0.1372031])
    ['0.009206', '0.137203']
    >>> column([2.5e-9, 1.0])
    ['2.5e-09', '1.0e+00']
    """
    numbers = [float(value) + 0.0 for value in values]  # adding zero turns -0.0 into 0.0
    decimals, significant = 0, 1
    for number in filter(math.isfinite, numbers):
        mantissa, exponent = f"{abs(number):.{digits - 1}e}".split("e")
        needed = max(1, len(mantissa.replace(".", "").rstrip("0")))
        decimals = max(decimals, needed - 1 - int(exponent))
        significant = max(significant, needed)
    fixed = [_format(number, f".{decimals}f") for number in numbers]
    scientific = [_format(number, f".{significant - 1}e") for number in numbers]
    return min(fixed, scientific, key=lambda cells: max(map(len, cells), default=0))


def number(value: float, digits: int = DIGITS) -> str:
    """Format one number to `digits` significant digits."""
    return column([value], digits)[0]


def rounded(value: float, decimals: int) -> str:
    """Format one number to a fixed count of decimals. A tie goes the same way whatever its rounding error."""
    return _format(round(round(float(value), decimals + 7), decimals) + 0.0, f".{decimals}f")


def zapped(values: Iterable[float]) -> list[str]:
    """Format a column, leaving out the digits that are negligible beside its largest entry.

    >>> zapped([-3.51132, 1e-17, 0.0948312])
    ['-3.5113', '0.0000', '0.0948']
    """
    numbers = [float(value) for value in values]
    decimals = max(0, round(DIGITS + 1 - math.log10(max(_magnitudes(numbers), default=1))))
    return column(round(number, decimals) for number in numbers)


def estimates(*columns: Sequence[float]) -> list[list[str]]:
    """Format columns of estimates and standard errors together, to the decimals that the smallest needs.

    >>> estimates([251.4051, 10.46729], [6.824597, 1.54579])
    [['251.405', '10.467'], ['6.825', '1.546']]
    """
    numbers = [float(value) for values in columns for value in values]
    decimals = max(1, DIGITS - 1 - math.floor(math.log10(min(_magnitudes(numbers), default=1))))
    cells = iter(column(round(number, decimals) for number in numbers))
    return [[next(cells) for _ in values] for values in columns]


def statistics(values: Iterable[float]) -> list[str]:
    """Format a column of test statistics."""
    return column(round(float(value), DIGITS - 1) for value in values)


def p_values(values: Sequence[float], digits: int = DIGITS - 1) -> list[str]:
    """Format p-values. Small ones are scientific, and those below the precision of a double are only bounded.

    >>> p_values([0.19439, 0.08768, 3.2638e-6, 1e-20])
    ['0.1944', '0.0877', '3.26e-06', '< 2e-16']
    """
    eps = sys.float_info.epsilon
    large = column((p for p in values if p >= 1e-4), digits)
    small = column((p for p in values if eps <= p < 1e-4), digits)
    limit = number(eps, max(1, digits - 2))
    narrow = digits <= 3 and all(len(cell) <= 6 for cell in large + small)
    bound = f"<{limit}" if narrow else f"< {limit}"
    larges, smalls = iter(large), iter(small)
    return ["NA" if math.isnan(p) else bound if p < eps else next(smalls if p < 1e-4 else larges) for p in values]


def stars(p: float) -> str:
    """R's mark for a p-value."""
    return next((mark for level, mark in STARS if p <= level), "")


def _magnitudes(numbers: Iterable[float]) -> list[float]:
    return [abs(number) for number in numbers if number and math.isfinite(number)]


def _format(number: float, spec: str) -> str:
    if math.isfinite(number):
        return format(number, spec)
    return "NA" if math.isnan(number) else "Inf" if number > 0 else "-Inf"
