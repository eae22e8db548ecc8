"""The forms in which a result can be written."""

from typing import Any

from heldout.report.exports import render_csv, render_latex, render_markdown
from heldout.report.notebook import render_notebook
from heldout.report.text import render_text
from heldout.results.result import Result
from heldout.support.progress import working
from heldout.support.rendering import Form


@working("Writing the report")
def render(result: Result, form: Form, **on_page: Any) -> str:
    match form:
        case "text":
            return render_text(result)
        case "notebook":
            return render_notebook(result)
        case "markdown":
            return render_markdown(result)
        case "latex":
            return render_latex(result)
        case "csv":
            return render_csv(result.to_pandas())
        case "page":
            # Only a page needs Matplotlib and Jinja, which are slow to load.
            from heldout.report.page import render_page

            return render_page(result, **on_page)
