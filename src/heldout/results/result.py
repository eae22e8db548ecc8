"""What every result can do: print itself, be stored, and be exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from heldout.results.encoding import encode
from heldout.results.finding import Finding
from heldout.support import rendering
from heldout.support.files import PathLike, write_atomically
from heldout.support.progress import working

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
        return rendering.render(self, "text")

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return rendering.render(self, "notebook")

    @abstractmethod
    def to_pandas(self) -> "pd.DataFrame": ...

    @working("Writing JSON")
    def to_json(self, path: PathLike | None = None) -> str:
        """Return the whole result as JSON that `heldout.load` reads back."""
        text = encode(self)
        _saved(text + "\n", path)
        return text

    def to_html(
        self,
        path: PathLike | None = None,
        *,
        fits: Mapping[str, Any] | None = None,
        include: "Sequence[Result] | Mapping[str, Result]" = (),
    ) -> str:
        """Return a report with plots and a methods paragraph, as one page that needs no network.

        Args:
            path: the file to write.
            fits: results of `heldout.fit` by name, whose curves are drawn. A comparison that was
                made from fits draws theirs without this, unless it has been stored since.
            include: further results to report, such as contrasts or predictions of a test set.
                The keys of a dict become their headings.
        """
        return _saved(rendering.render(self, "page", fits=fits, include=include), path)

    def to_markdown(self, path: PathLike | None = None) -> str:
        """Return the printed tables, as Markdown."""
        return _saved(rendering.render(self, "markdown"), path)

    def to_latex(self, path: PathLike | None = None) -> str:
        """Return the printed tables, as LaTeX `tabular`s that need no package."""
        return _saved(rendering.render(self, "latex"), path)

    def to_csv(self, path: PathLike | None = None) -> str:
        """Return the table of `to_pandas`, unrounded, and safe to open in a spreadsheet."""
        return _saved(rendering.render(self, "csv"), path)


def _saved(text: str, path: PathLike | None) -> str:
    if path is not None:
        write_atomically(path, text)
    return text
