"""How a result gets itself printed without importing the report, which imports the results.

A result calls `render`. The package's `__init__`, which stands above both, says what that does.
"""

from typing import Any, Literal, Protocol

Form = Literal["text", "notebook", "page", "markdown", "latex", "csv"]


class Renderer(Protocol):
    def __call__(self, result: Any, form: Form, **on_page: Any) -> str:
        """Return a result in one form. Only a page takes keywords: those of `to_html`."""


render: Renderer
