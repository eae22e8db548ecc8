"""What a search has to say about its own suggestion."""

from collections.abc import Iterator, Mapping, Sequence

from heldout.core.verdicts import REACH, SMALL_DIFFERENCE
from heldout.results.finding import Finding
from heldout.results.search import SearchPath
from heldout.selection.validation import Validation
from heldout.support.wording import counted, listing

# A fold's chains are short, and chance alone takes their R-hat well past the usual limit.
_HIGHEST_FOLD_R_HAT = 1.5
# A term is called unstable if more than three of ten folds pass it over.
_STABLE_SHARE = 0.7


def search_findings(
    path: SearchPath,
    validation: Validation,
    stand_ins: Mapping[str, Sequence[str]],
    absorbed: Sequence[str],
    *,
    overshrunk: bool,
) -> Iterator[Finding]:
    """Yield the doubts and advice about a search.

    `stand_ins` gives the terms that could replace each suggested one. The `absorbed` terms are
    left out in spite of clear effects. `overshrunk` says that the shrinkage prior was found to cost
    the reference more than 4 in elpd.
    """
    if overshrunk:
        yield _overshrunk(path)
    yield from _failed_folds(validation)
    if not path[path.suggested_size].elpd_diff >= -SMALL_DIFFERENCE:
        yield _short_path(path)
    elif absorbed:
        yield Finding(
            "absorbed_by_groups",
            f"The reference finds a clear effect of {listing(absorbed)}, which the suggestion "
            "leaves to the group effects. That predicts about as well within the fitted groups, "
            f"but not in new ones. For those, or to estimate effects, pass keep={absorbed!r}.",
        )
    elif path.suggested_size == path.steps[0].size:
        yield _nothing_predicts(path, validation)
    if swaps := [f"{listing(of, 'or')} for {term}" for term, of in stand_ins.items() if of]:
        yield Finding(
            "interchangeable",
            "Some terms carry much the same information. These could stand in and predict about "
            f"as well: {'; '.join(swaps)}. Choose among them by cost or by theory, and do not read "
            "the choice as showing which one matters.",
        )
    shares = {term: path.share_of_folds(term, path.suggested_size) for term in path.suggested}
    shaky = [
        f"{term} ({share:.0%})"
        for term, share in shares.items()
        if share < _STABLE_SHARE and not stand_ins.get(term)
    ]
    if shaky:
        yield Finding(
            "unstable_choice",
            f"Many folds chose other terms in place of {listing(shaky)}, where the brackets give "
            "the share of folds that agreed. The elpd allows for that, but other data may well "
            "suggest other terms.",
        )


def _overshrunk(path: SearchPath) -> Finding:
    cause = (
        "The shrinkage prior hides effects that the data show. That happens where columns are "
        "nearly collinear and their difference matters, as for the dates of a start and an end."
    )
    if path.shrinkage:
        remedy = "Add such a difference as a term, or pass a reference without shrinkage."
        return Finding("prior_too_tight", f"{cause} {remedy}")
    return Finding("not_shrunk", f"{cause} So the reference has the default priors instead.")


def _failed_folds(validation: Validation) -> Iterator[Finding]:
    r_hats = [fold.r_hat for fold in validation.folds if not fold.r_hat <= _HIGHEST_FOLD_R_HAT]
    if r_hats:
        yield Finding(
            "not_converged",
            f"The reference has not converged in {len(r_hats)} of {len(validation.folds)} folds "
            f"(R-hat {max(r_hats):.2f} at worst). Pass a reference with tighter priors, or with "
            "fewer terms.",
        )


def _short_path(path: SearchPath) -> Finding:
    return Finding(
        "short_path",
        f"No submodel of up to {counted(len(path.order), 'term')} comes within "
        f"{SMALL_DIFFERENCE:g} of the reference, so the suggestion is only close to the best of "
        "them. Raise max_size, or predict with the reference: many small effects may add up.",
    )


def _nothing_predicts(path: SearchPath, validation: Validation) -> Finding:
    first, *larger = path.steps
    best = max(larger, key=lambda step: step.elpd)
    gain, _, error = validation.by_size[best.size].minus(validation.by_size[first.size])
    beyond = "those that were kept" if first.size else "a model without any"
    return Finding(
        "nothing_predicts",
        f"None of the terms is shown to predict new data better than {beyond}: the best size, "
        f"{best.size}, changes the elpd by {gain:+z.1f}, give or take {REACH * error:.1f}. Their "
        "order of entry may be mere chance. Effects too small for these data may still exist.",
    )
