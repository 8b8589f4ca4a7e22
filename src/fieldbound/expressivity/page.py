"""Write `expressivity.html`, its figures and `expressivity.json`."""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Table

from fieldbound.storage.atomic import write_atomically, write_json, write_text

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Results = TypeVar("Results", bound="DataclassInstance", covariant=True)

DOCUMENTS = ("expressivity.html", "expressivity.json")
#: Glob patterns of the files that a page writes.
PAGE_PATTERNS = (*DOCUMENTS, "figures/expressivity_*.png")
PLUS_MINUS = "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"


def format_mean_and_std(values: Sequence[float], format_spec: str = ",.0f") -> str:
    """Format the mean and, for two or more values, the sample standard deviation."""
    deviation = f"{PLUS_MINUS}{np.std(values, ddof=1):{format_spec}}" if len(values) > 1 else ""
    return f"{np.mean(values):{format_spec}}{deviation}"


@dataclass(frozen=True)
class Section:
    """A heading and a paragraph, with an optional table and figure."""

    #: The anchor in the page, and the name of the figure's file.
    name: str
    title: str
    text: str
    table: Sequence[dict[str, str]] = ()
    figure: Figure | None = None


@dataclass(frozen=True)
class Page(Generic[Results]):
    """A page, with the dataclass of results that is written beside it as JSON."""

    directory: Path
    title: str
    sections: list[Section]
    results: Results

    @property
    def path(self) -> Path:
        """The HTML file."""
        return self.directory / "expressivity.html"

    def write_html(self) -> None:
        """Write the page's files. The caller has claimed `PAGE_PATTERNS` in `directory`."""
        images = {}
        for section in self.sections:
            if section.figure is not None:
                path = self.directory / "figures" / f"expressivity_{section.name}.png"
                with write_atomically(path) as temporary_path:
                    section.figure.savefig(temporary_path)
                images[section.name] = base64.b64encode(path.read_bytes()).decode()
        write_json(self.path.with_suffix(".json"), asdict(self.results))
        templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
        write_text(self.path, templates.get_template("page.html").render(page=self, images=images))

    def print_summary(self, console: Console) -> None:
        """Print the first section's table and the page's path."""
        rows = self.sections[0].table
        table = Table(box=box.SIMPLE_HEAD, show_edge=False)
        for heading in rows[0]:
            table.add_column(heading, overflow="fold")
        for row in rows:
            table.add_row(*row.values())
        console.print(table)
        console.print(f"\nPage: {self.path.resolve()}", soft_wrap=True)
