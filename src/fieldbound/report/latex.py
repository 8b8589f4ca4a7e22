"""A table as a LaTeX `tabular` that needs no package, and in which names stay text."""

import re
import unicodedata
from collections.abc import Sequence

from fieldbound.report.columns import TEXT_COLUMNS, Cells
from fieldbound.report.formatting import replace_unprintable

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\`{}",
        '"': r"\texttt{\char34}",
        "\N{GREEK SMALL LETTER MU}": r"\textmu{}",
        # At the start of a row, these would be arguments of the preceding line break.
        "[": "{[}",
        "*": "{*}",
    }
)


#: The characters beyond ASCII that pdfLaTeX typesets in its default font encoding.
_LATIN_CHARACTERS = "°±µÀ-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĥĨ-ĭİıĴ-ķĹ-ľŁ-ňŌ-ťŨ-űŴ-ž"


def _escape_unicode(match: re.Match[str]) -> str:
    """Return a character for XeLaTeX and LuaLaTeX, and its code point for pdfLaTeX."""
    return rf"\ifdefined\Umathchar {match[0]}\else(U+{ord(match[0]):04X})\fi{{}}"


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally, without ligatures such as a dash."""
    text = unicodedata.normalize("NFC", replace_unprintable(text)).translate(_ESCAPES)
    text = re.sub(f"[^ -~{_LATIN_CHARACTERS}]", _escape_unicode, text)
    return re.sub(r"([-',])(?=\1)", r"\1{}", text)


def format_latex_table(*sections: Sequence[Cells]) -> str:
    """Format groups of rows with the same headings, separated by rules."""

    def format_row(cells: Sequence[str]) -> str:
        return " & ".join(map(escape_latex, cells)) + r" \\"

    headings = list(sections[0][0])
    alignment = "".join("l" if heading in TEXT_COLUMNS else "r" for heading in headings)
    # Headings of two lines keep the columns narrow enough for a page.
    heading_lines = zip(*(heading.rpartition(" ")[::2] for heading in headings), strict=True)
    lines = [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\hline"]
    lines += [*map(format_row, filter(any, heading_lines)), r"\hline"]
    for rows in filter(None, sections):
        lines += [*(format_row(list(row.values())) for row in rows), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
