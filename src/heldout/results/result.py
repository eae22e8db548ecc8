"""What every result can do: print itself, be stored, and be exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from heldout.results.encoding import encode
from heldout.results.finding import Finding
from heldout.support.files import PathLike, write_atomically

if TYPE_CHECKING:
    import pandas as pd


class Result(ABC):
    """Each `to_*` method returns its text, and also saves it if it is given a path."""

    if TYPE_CHECKING:

        @property
        def findings(self) -> tuple[Finding, ...]: ...

    @property
    def reliable(self) -> bool:
        return not any(finding.casts_doubt for finding in self.findings)

    def __str__(self) -> str:
        from heldout.report.text import render_text

        return render_text(self)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from heldout.report.notebook import render_notebook

        return render_notebook(self)

    @abstractmethod
    def to_pandas(self) -> "pd.DataFrame": ...

    def to_json(self, path: PathLike | None = None) -> str:
        """Return the whole result as JSON that `heldout.load` reads back."""
        text = encode(self)
        _saved(text + "\n", path)
        return text

    def to_html(
        self, path: PathLike | None = None, *, fits: Mapping[str, Any] | None = None
    ) -> str:
        """Return a report with plots and a methods paragraph, as one page that needs no network.

        It also draws the fitted curves of `fits`, which are results of `heldout.fit` by name.
        """
        from heldout.report.page import render_page

        return _saved(render_page(self, fits=fits), path)

    def to_markdown(self, path: PathLike | None = None) -> str:
        """Return the printed tables, as Markdown."""
        from heldout.report.exports import render_markdown

        return _saved(render_markdown(self), path)

    def to_latex(self, path: PathLike | None = None) -> str:
        """Return the printed tables, as LaTeX `tabular`s that need no package."""
        from heldout.report.exports import render_latex

        return _saved(render_latex(self), path)

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return the table of `to_pandas`, unrounded, and safe to open in a spreadsheet."""
        from heldout.report.exports import render_csv

        return _saved(render_csv(self.to_pandas()), path)


def _saved(text: str, path: PathLike | None) -> str:
    if path is not None:
        write_atomically(path, text)
    return text
