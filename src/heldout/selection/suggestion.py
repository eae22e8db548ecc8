"""Which size of submodel to suggest.

The usual rule takes the first size whose cross-validated elpd is within 4 of the reference's
(McLatchie et al. 2025). Where effects fade gradually, that size is often one whose score was lucky,
and four in ten lose more than 4 on new data. The reference's posterior gives a second estimate of
each size's loss, which has no such luck in it. benchmarks/search_study.py measures the result.
"""

from collections.abc import Sequence

from heldout.core.verdicts import SMALL_DIFFERENCE
from heldout.results.search import SearchStep

# A gain this small is no reason for more terms. With 0 in its place, the study's suggestions had
# more false terms, and about as many of them lost over 4.
_NO_GAIN = 1.0


def suggested_size(steps: Sequence[SearchStep]) -> int:
    """Return the smallest size that cross-validation and the reference both find good enough.

    Its elpd must be within 4 of every other size's, and of the reference's if any size is. Its
    `loss_bound` must be 4 or less too, with two exceptions that keep a reference that overfits
    from adding terms: if no size scores better, and if it is the smallest size of all.
    """
    best = max(step.elpd_diff for step in steps)
    aim = max(best, 0.0) if best >= -SMALL_DIFFERENCE else best
    # Written as negations, so that a score of NaN or -inf throughout gives the smallest size.
    close = [step for step in steps if not step.elpd_diff < aim - SMALL_DIFFERENCE]
    return next(
        step.size
        for step in close
        if step.loss_bound <= SMALL_DIFFERENCE
        or not step.elpd_diff < best - _NO_GAIN
        or step is steps[0]
    )
