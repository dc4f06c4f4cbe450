import re
import shutil
import subprocess
import unicodedata
from xml.etree import ElementTree

import pandas as pd
import pytest

import linmix
from linmix.report.latex_characters import escape_latex
from linmix.report.side_by_side import SideBySide
from tests.report.examples import PLANTS, SLOPES, example, varcorr

AWKWARD = r"""[*<script>alert("x")</script> & $a_1^2$ 50% #1 {\input} ~`'|-- σ² é"""


def reports(text):
    """Reports with `text` in every place that holds the user's own words."""
    labelled = pd.DataFrame({text: [1.0, 2.0]}, index=[text, "b"])
    summary = example(
        SLOPES,
        formula=text,
        settings={"Weights": text},
        coefficients=example(SLOPES).coefficients.set_axis(["a", text]),
        varcorr=varcorr(("g", "a", None, 4.0, 2.0), (text, text, None, 4.0, 2.0)),
        ngroups={text: 2},
        blups={text: labelled},
        structures={text: labelled},
        notes=[text],
    )
    return summary, SideBySide([summary, example(PLANTS)], [text, "plants"], [text], {})


def words(html):
    root = ElementTree.fromstring(html)
    return " ".join(text for section in root.findall("div") for text in section.itertext()).split()


@pytest.mark.parametrize("which", [0, 1])
def test_users_text_stays_text_in_html(which):
    awkward, plain = reports(AWKWARD)[which].as_html(), reports("PLAIN")[which].as_html()
    assert " ".join(words(awkward)) == " ".join(words(plain)).replace("PLAIN", AWKWARD)
    tags = [[element.tag for element in ElementTree.fromstring(html).iter()] for html in (awkward, plain)]
    assert tags[0] == tags[1]


def test_users_text_stays_text_in_latex():
    escaped = r"{[}{*}\textbackslash{}x\{\$a\_1\textasciicircum{}2\$\} \& 5\% \#$\sim${-}{-}$\lambda$"
    for awkward, plain in zip(reports(r"[*\x{$a_1^2$} & 5% #~--λ"), reports("PLAIN"), strict=True):
        assert awkward.as_latex(width=2000) == plain.as_latex(width=2000).replace("PLAIN", escaped)


def test_the_formats_hold_the_same_figures():
    summary = example(SLOPES)
    assert [word.rstrip(":") for word in words(summary.as_html())] == [w.rstrip(":") for w in str(summary).split()]
    assert r"Days & $10.467$ & $1.546$ & $17.000$ & $6.771$ & $3.26 \times 10^{-6}$" in summary.as_latex()


def test_html_names_no_colour_of_its_own():
    assert set(re.findall(r"(?:color|background): (\w+)", example(SLOPES).as_html())) == {"inherit", "none"}


def test_text_columns_line_up_whatever_the_labels():
    blups = pd.DataFrame({"x": [1.0, 2.0, 3.0]}, index=["東京", "a\nb", "e\u0301"])
    assert str(example(SLOPES, blups={"g": blups})).splitlines()[-3:] == [" 東京  1", r" a\nb  2", " e\u0301     3"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage[T1]{fontenc}"])
def test_latex_compiles(tmp_path, preamble):
    """With every letter that docs/reports.md promises, composed or not, in labels, titles and code."""
    blocks = [(0xA1, 0x180), (0x218, 0x21C), (0x386, 0x3CF)]
    letters = "".join(char for ends in blocks for char in map(chr, range(*ends)) if unicodedata.name(char, ""))
    names = [AWKWARD, "Częstochowa Ρόδος", letters, unicodedata.normalize("NFD", letters), "x₁ s⁻¹ ≥ ≠ ≈ ∞ √ €"]
    body = "\n".join(report.as_latex() for name in names for report in reports(name))
    source = r"\documentclass{article}\usepackage{booktabs}" + preamble + r"\begin{document}" + body + r"\end{document}"
    (tmp_path / "report.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "report.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Missing character" not in (tmp_path / "report.log").read_text(encoding="latin-1")


def test_letters_that_pdflatex_lacks_are_spelled_as_commands():
    assert escape_latex("Cze\u0328stochowa é") == r"Cz{\fontencoding{T1}\selectfont\k{e}}stochowa é"
    assert escape_latex("Ρόδος") == r"$\mathrm{P}$$\acute{o}$$\delta$$o$$\varsigma$"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_wide_tables_fit_the_page_and_lose_no_column(tmp_path):
    analysis = linmix.aov("distance ~ Sex * age + Error(Subject / age)", linmix.datasets.load("Orthodont"))
    res = linmix.fit("Reaction ~ Days + (Days | Subject)", linmix.datasets.load("sleepstudy"))
    wide = [analysis, analysis.table, *(linmix.table(*[res] * count, intervals=True) for count in (3, 7))]
    wide.append(res.coef_table().rename(index={"Days": "a label of very many words " * 4}))
    for report in wide:
        fitted, whole = report.as_latex(), report.as_latex(width=2000)
        assert whole.count(r"\toprule") == 1 and r"\tabcolsep" not in whole
        assert sorted(re.findall(r"\$.*?\$", fitted)) == sorted(re.findall(r"\$.*?\$", whole))
    body = "\n".join(report.as_latex() for report in wide)
    (tmp_path / "wide.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}", encoding="utf-8"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "wide.tex"]
    assert rb"Overfull \hbox" not in subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
