"""Every Python block in the README and the docs runs, and those with prompts print what they show."""

import doctest
import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def run_page(page):
    """Run the blocks in order, in one namespace. A failure points at the page's own line."""
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        code, line = textwrap.dedent(block[1]), text.count("\n", 0, block.start(1))
        if not re.search("^>>>", code, re.MULTILINE):
            exec(compile("\n" * line + code, str(page), "exec"), namespace)
            continue
        code = re.sub(r"^(?=\n(?!>>>).)", "<BLANKLINE>", code, flags=re.MULTILINE)
        test = doctest.DocTestParser().get_doctest(code, namespace, page.name, str(page), line)
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        report = []
        assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
        namespace.update(test.globs)


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    run_page(page)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], path


@pytest.mark.parametrize(("last", "error"), [(">>> y\n3", AssertionError), ("1 / (y - 2)", ZeroDivisionError)])
def test_a_wrong_block_fails(tmp_path, last, error):
    page = tmp_path / "page.md"
    page.write_text("".join(f"```python\n{code}\n```\n" for code in ("x = 1", ">>> y = x + 1", last)))
    with pytest.raises(error):
        run_page(page)
