"""Text as LaTeX source: markup is escaped, and Latin and Greek letters compile under pdfLaTeX with no package."""

import unicodedata

_MARKUP = (
    {char: "\\" + char for char in "#$%&_{}"}
    # In braces these cannot be an argument of the \\ before them, nor join into a dash.
    | {char: "{" + char + "}" for char in "[]*-"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "'": r"\textquotesingle{}", '"': r"\texttt{\char34}"}
)

# LaTeX's default font encoding lacks these. The encoding T1 has them, and is always available.
_T1 = (
    {char: rf"\k{{{unicodedata.normalize('NFD', char)[0]}}}" for char in "ĄąĘęĮįŲųǪǫ"}
    | {
        char: "\\" + name
        for char, name in zip("ÐðÞþĐđŊŋ", ["DH", "dh", "TH", "th", "DJ", "dj", "NG", "ng"], strict=True)
    }
    | {"«": r"\guillemotleft", "»": r"\guillemotright"}
)

# No standard font has these, so they are built from other glyphs. The archaic ĸ and ſ get their modern forms.
_BUILT = (
    {
        char: rf"\mbox{{\rlap{{\raisebox{{{height}ex}}{{-}}}}{letter}}}"
        for char, letter, height in zip("ĦħŦŧ", "HhTt", (0.7, 0.7, 0.2, 0), strict=True)
    }
    | {"Ŀ": r"L\textperiodcentered{}", "ŀ": r"l\textperiodcentered{}"}
    | {"ŉ": r"\textquoteright{}n", "ĸ": r"\textsc{k}", "ſ": "s"}
)

# Greek is set in mathematics, which has no commands for the letters that look like Latin ones.
_GREEK = (
    {char: "\\" + unicodedata.name(char).split()[-1].lower() for char in "αβγδεζηθικμνξπρστυφχψω"}
    | {char: "\\" + unicodedata.name(char).split()[-1].title() for char in "ΓΔΘΞΠΣΦΨΩ"}
    | {char: rf"\mathrm{{{latin}}}" for char, latin in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "ABEZHIKMNOPTYX", strict=True)}
    | {"λ": r"\lambda", "Λ": r"\Lambda", "ο": "o", "ς": r"\varsigma"}
)
_MATHEMATICS = (
    _GREEK
    | {
        unicodedata.normalize("NFC", char + marks): template.replace("#", _GREEK[char])
        for marks, template, chars in [
            ("\u0301", r"\acute{#}", "αεηιουωΑΕΗΙΟΥΩ"),
            ("\u0308", r"\ddot{#}", "ιυΙΥ"),
            ("\u0308\u0301", r"\acute{\ddot{#}}", "ιυ"),
        ]
        for char in chars
    }
    | {char: f"{{}}^{{{unicodedata.digit(char)}}}" for char in "⁰⁴⁵⁶⁷⁸⁹"}
    | {char: f"{{}}_{{{unicodedata.digit(char)}}}" for char in "₀₁₂₃₄₅₆₇₈₉"}
    | {"~": r"\sim", "−": "-", "⁻": "{}^{-}", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx"}
    | {"∞": r"\infty", "√": r"\surd", "′": "'"}
)

_TRANSLATION = str.maketrans(
    _MARKUP
    | _BUILT
    | {char: rf"{{\fontencoding{{T1}}\selectfont{command}}}" for char, command in _T1.items()}
    | {char: f"${command}$" for char, command in _MATHEMATICS.items()}
)


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints the text as it is. Other scripts are left for XeLaTeX or LuaLaTeX to set."""
    return unicodedata.normalize("NFC", text).translate(_TRANSLATION)
