"""What every result can do: print itself, and be stored."""

from heldout.support.files import PathLike, write_atomically


class Result:
    def __str__(self) -> str:
        from heldout.report.text import render_text

        return render_text(self)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from heldout.report.notebook import render_notebook

        return render_notebook(self)

    def to_json(self, path: PathLike | None = None) -> str:
        """The whole result as JSON that `heldout.load` reads back; also saved to `path`."""
        from heldout.results.storage import encode

        text = encode(self)
        if path is not None:
            write_atomically(path, text + "\n")
        return text
