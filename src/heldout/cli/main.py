"""The heldout command."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from heldout import __version__
from heldout.cli.compare import compare
from heldout.cli.fit import fit
from heldout.cli.output import reporting_lost_output
from heldout.cli.score import score
from heldout.cli.search import search
from heldout.core.kernel.availability import for_one_command

_EPILOG = """\b
From a table:  heldout fit counts.csv "line=y ~ x" "both=y ~ x + z" --family poisson
Many columns:  heldout search counts.csv "y ~ ." --family poisson
From draws:    heldout compare linear.nc quadratic.nc --report report.html
From Stan:     heldout compare poisson.stan negbin.stan --data counts.json

Exit status: 0 on success, 2 for bad input or output that cannot be written, 3 under --strict for an
unreliable result, and 130 after Ctrl-C.
"""


@contextmanager
def _few_full_collections() -> Iterator[None]:
    """Keep Python from searching the imported libraries for garbage as they load, and at exit.

    That is a quarter of a small command's time. Objects that die young are collected as usual.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 20 * old)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        # On Windows, Click would expand --var "*", formulas and one model's glob into file names.
        options.setdefault("windows_expand_args", False)
        with reporting_lost_output(), _few_full_collections(), for_one_command():
            return super().main(*arguments, **options)


@click.group(
    cls=_Commands,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="heldout")
def main() -> None:
    """Which of my Bayesian models predicts new data best, and can I trust that answer?"""


main.add_command(score)
main.add_command(compare)
main.add_command(fit)
main.add_command(search)
