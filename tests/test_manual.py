"""The manual's complete Python examples, and its links."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "multirun/README.md"]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
#: A block that imports fieldbound must run as it stands. The other blocks are fragments.
PROGRAMS = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in sorted(PAGES)
    for index, (language, code) in enumerate(CODE_BLOCK.findall(page.read_text()))
    if language == "python" and "import fieldbound\n" in code
]


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.usefixtures("skip_figures", "cache_scene_inputs")
@pytest.mark.parametrize("code", PROGRAMS)
def test_example_prints_estimates(code, capsys):
    exec(code, {"__name__": "__main__"})
    output = capsys.readouterr().out
    assert re.search(r"\d\d\.\d", output)
    assert "No error against the signal" not in output


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_links_have_targets(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []
