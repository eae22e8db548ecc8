"""The command `heldout search`."""

from typing import Any

import click

from heldout.cli import options as shared
from heldout.cli.output import Printout, presents_result
from heldout.support.errors import InputError


@click.command()
@click.argument("table")
@click.argument("formula")
@click.option(
    "--family",
    default="gaussian",
    show_default=True,
    help="gaussian, student, bernoulli, binomial, poisson, negbin or gamma.",
)
@click.option(
    "--keep", multiple=True, metavar="TERM", help="A term for every submodel. It may be repeated."
)
@click.option(
    "--max-size",
    type=int,
    metavar="N",
    help="The most terms in a submodel. [default: 20 besides those kept]",
)
@click.option("--k", type=int, default=10, show_default=True, help="The number of folds.")
@click.option("--draws", type=int, help="Kept from each chain of the reference. [default: 500]")
@shared.table_options
@shared.seed_option
@presents_result
def search(table: str, formula: str, family: str, **given: Any) -> Printout:
    """Find the few terms that predict as well as all of them.

    TABLE is as for `heldout fit`. FORMULA has every candidate term, and a dot stands for all the
    other columns:

        heldout search patients.csv "died ~ . - id" --family bernoulli --keep age
    """
    from heldout.selection.search import reference_regression, search_among
    from heldout.support.running import Running

    if "~" not in formula:
        raise InputError('Give the table first, and then the formula in quotes: data.csv "y ~ ."')
    regression = reference_regression(formula, table, family, shared.table_hints(given))
    return Printout(search_among(regression, None, Running(), **given), conclusion_first=True)
