"""What a model predicts for each observation when it has not seen it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from heldout.core.forecasts.metrics import (
    BEST_AT,
    LOWER_IS_BETTER,
    POSITIVE,
    PROPORTIONS,
    Measured,
    mean_of,
    measure,
)
from heldout.core.forecasts.trends import pooled
from heldout.core.survey import SurveyDesign
from heldout.core.totals import SamplingDesign
from heldout.core.types import Array, Flags, Floats, Indices
from heldout.labels.layout import Layout
from heldout.labels.observations import Observations, differing
from heldout.labels.pairing import pair
from heldout.results.finding import Finding
from heldout.results.result import Result
from heldout.support.errors import InputError, concerning, warn
from heldout.support.progress import working
from heldout.support.wording import counted

if TYPE_CHECKING:
    import pandas as pd

PREDICTION_COLUMNS = ("y", "mean", "sd", "pit", "crps", "scrps", "pareto_k", "mean_k")
PREDICTION_FLAGS = ("weights_reliable", "mean_reliable")
CALIBRATION_LEVEL = 0.05
_Z_95 = 1.959964
_OF_PAIRS = ("auc", "c_index", "calibration_slope")


class Metric(NamedTuple):
    """An estimate and its SE. `low` and `high` are the ends of its 95% interval."""

    value: float
    se: float
    higher_is_better: bool
    reliable: bool
    degrees_of_freedom: int | None = None
    """Those of an SE over groups, blocks or a survey's units. The interval is then Student's."""

    @property
    def low(self) -> float:
        return self._moved(-self._reach)

    @property
    def high(self) -> float:
        return self._moved(self._reach)

    @property
    def _reach(self) -> float:
        from scipy.special import stdtrit

        degrees = self.degrees_of_freedom
        return self.se * (_Z_95 if degrees is None else float(stdtrit(degrees, 0.975)))

    def _moved(self, step: float) -> float:
        return self.value + step


class PositiveMetric(Metric):
    """A metric whose interval is normal in its logarithm."""

    def _moved(self, step: float) -> float:
        return self.value * math.exp(step / self.value) if self.value > 0 else math.nan


class ProportionMetric(Metric):
    """A metric whose interval is normal in its log odds. At 0 or 1 it has none."""

    def _moved(self, step: float) -> float:
        from scipy.special import expit, logit

        variance = self.value * (1 - self.value)
        return float(expit(logit(self.value) + step / variance)) if variance > 1e-12 else math.nan


class Validation(NamedTuple):
    """The metrics of predicted risks, for a binary outcome or a time to an event."""

    measured: dict[str, Measured]
    pairs_reliable: bool
    """Whether the draws sufficed to leave out two observations at a time."""
    widening: float
    """The factor on the SEs of metrics that compare rows. It is 1 for a test set."""
    time: float | None
    """The horizon."""
    risks: Floats | None
    """Each observation's predicted probability of an event by the horizon."""


class Quantiles(NamedTuple):
    """Both arrays are shaped (level, observation)."""

    values: Floats
    reliable: Flags


class Probabilities(NamedTuple):
    """The predicted probabilities of an outcome's commonest values."""

    values: Floats
    table: Floats
    """It is shaped (value, observation)."""


class Trend(NamedTuple):
    """A test of whether the outcomes stray from their predictions along one variable."""

    predictor: str | None
    """It is None for the test along the prediction itself."""
    p_value: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictions(Result):
    """These are out-of-sample predictions, in read-only arrays with a value per observation."""

    # Every format so far has the key other_quantiles, which is always null.
    DERIVED = ("n_obs", "reliable", "calibrated", "p_value", "metrics", "labels", "other_quantiles")

    y: Floats
    mean: Floats
    sd: Floats
    pit: Floats
    """This is the predicted probability of a value below y; ties are split at random."""
    crps: Floats
    """As in R's loo, this and `scrps` are signed so that higher is better."""
    scrps: Floats
    pareto_k: Floats
    """This is the k of the importance ratios before any repair. It is NaN except for LOO."""
    mean_k: Floats
    """The Pareto k of prediction x importance ratio, which says whether `mean` is reliable."""
    weights_reliable: Flags
    """Whether the weighted draws represent the posterior without the observation well enough."""
    mean_reliable: Flags
    method: Array
    layout: Layout
    levels: Floats
    quantiles: Quantiles
    """They are kept at `levels`. Read them with `quantile` and `interval`."""
    pit_p_value: float
    """It tests whether the PIT values are uniform."""
    trends: tuple[Trend, ...] | None = None
    """The test along the prediction comes first. Formats 1 and 2 stored none."""
    probabilities: Probabilities | None = None
    """They are kept where a few values make up much of an outcome that is not binary."""
    validation: Validation | None = None
    """Read it through `metrics`, `horizon` and `risk`. Formats 1 and 2 stored none."""
    radius: float | None = None
    """Each observation was predicted without those within this distance of it."""
    binary: bool
    criterion: str
    """It is 'loo', 'kfold', or 'test' for new data."""
    n_draws: int
    seed: int
    assumptions: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    clusters: Indices | None = None
    """With `by`, this is each observation's group, and the metrics' SEs are over groups."""
    survey: SurveyDesign | None = None
    """The design that weights the metrics and the checks, and gives their SEs."""
    other_quantiles: Callable[[Floats], Quantiles] | None = field(
        default=None, metadata={"stored": False}
    )
    """This computes quantiles at other levels, by going through the source again."""

    def __post_init__(self) -> None:
        for values in (
            *(getattr(self, one.name) for one in fields(self)),
            *self.quantiles,
            *(self.probabilities or ()),
            *(self.validation or ()),
        ):
            if isinstance(values, np.ndarray):
                values.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"other_quantiles": None}

    @property
    def n_obs(self) -> int:
        return self.layout.n_obs

    @property
    def labels(self) -> Array:
        return self.layout.labels

    @property
    def weights(self) -> Floats:
        """How much each observation counts: a survey's weights with a mean of 1, or else 1."""
        return np.ones(self.n_obs) if self.survey is None else self.survey.row_weights

    @property
    def design(self) -> SamplingDesign:
        return SamplingDesign(clusters=self.clusters, survey=self.survey)

    @property
    def trend_p_value(self) -> float:
        """The pooled `trends`. The predictors together count as much as the prediction."""
        if self.trends is None:
            return math.nan
        own, *others = (trend.p_value for trend in self.trends)
        return pooled([own, pooled(others)]) if others else own

    @property
    def p_value(self) -> float:
        """The test of calibration: the trends, pooled with the PIT unless the outcome is binary."""
        if self.trends is None:
            return self.pit_p_value
        return self.trend_p_value if self.binary else pooled([self.pit_p_value, self.trend_p_value])

    @property
    def calibrated(self) -> bool:
        """This is False when `p_value` is under 0.05."""
        return self.p_value >= CALIBRATION_LEVEL

    @property
    def censored(self) -> Flags:
        """This marks the observations whose y is only a bound."""
        rows = [row for one in self.findings if one.code == "censored" for row in one.observations]
        return np.isin(np.arange(self.n_obs), rows)

    @property
    def horizon(self) -> float | None:
        return None if self.validation is None else self.validation.time

    @property
    def risk(self) -> Floats | None:
        """Each observation's probability of an event by the `horizon`, if one was given."""
        return None if self.validation is None else self.validation.risks

    @property
    @working("Computing the metrics")
    def metrics(self) -> dict[str, Metric]:
        """Return mse, rmse, mae, r2, crps, scrps, and those of risks where the outcome has them.

        A binary outcome has accuracy, balanced_accuracy, brier, auc, calibration_intercept and
        calibration_slope. A time to an event has c_index, and with a `horizon` the last four too.
        """
        metrics = self._metrics(self._measured(slice(None)), self.reliable, self._rough)
        if self.validation is not None:
            for name in metrics.keys() & _OF_PAIRS:
                se = metrics[name].se * self.validation.widening
                metrics[name] = metrics[name]._replace(se=se)
        kinds = dict.fromkeys(POSITIVE, PositiveMetric) | dict.fromkeys(
            PROPORTIONS, ProportionMetric
        )
        return {name: kinds.get(name, Metric)(*one) for name, one in metrics.items()}

    @working("Computing the metrics")
    def difference(self, other: "Predictions") -> dict[str, Metric]:
        """Return each metric less that of another model, with the SE of the paired difference."""
        if not isinstance(other, Predictions):
            raise InputError("Pass the other model's heldout.predictions.")
        if self.horizon != other.horizon:
            raise InputError("These predictions have different horizons. Give both the same one.")
        if self.radius != other.radius:
            raise InputError("These predictions have different buffers. Give both the same radius.")
        ours, theirs = self._measured(slice(None)), other._measured(self._pairing(other))
        reliable = self.reliable and other.reliable
        if not reliable:
            warn("These differences are not reliable; the findings of the predictions say why.")
        differences = {name: ours[name].minus(theirs[name]) for name in ours if name in theirs}
        return self._metrics(differences, reliable, self._rough or other._rough)

    def share(self, marked: Flags) -> Metric:
        """Return the weighted share of the observations that are marked, with its SE."""
        measured = {"share": mean_of(marked.astype(np.float64), self.weights)}
        return ProportionMetric(*self._metrics(measured, self.reliable, ())["share"])

    def quantile(self, q: float) -> Floats:
        """Return each observation's predictive quantile, and warn of any that is not reliable."""
        return self._checked([_fraction(q, "q")], f"{100 * q:g}% quantile")[0]

    def interval(self, p: float = 0.9) -> Floats:
        """Return central intervals of probability `p`, as (2, observation): `low, high = ...`."""
        return self._checked(interval_levels(p), f"{100 * p:g}% interval")

    def quantile_reliable(self, q: float) -> Flags:
        return self.at_levels([_fraction(q, "q")]).reliable[0]

    def interval_reliable(self, p: float = 0.9) -> Flags:
        return np.logical_and(*self.at_levels(interval_levels(p)).reliable)

    @working("Computing quantiles")
    def at_levels(self, levels: list[float]) -> Quantiles:
        """Return the quantiles at these levels, with their flags of reliability and no warning."""
        matches = np.isclose(np.array(levels)[:, None], self.levels, rtol=0, atol=1e-12)
        if matches.any(axis=1).all():
            rows = matches.argmax(axis=1)
            return Quantiles(self.quantiles.values[rows], self.quantiles.reliable[rows])
        if self.other_quantiles is None:
            raise InputError(
                "Saved predictions hold only the quantiles "
                f"{', '.join(f'{level:g}' for level in self.levels)}. Use those, or compute the "
                "predictions again with quantiles=."
            )
        return self.other_quantiles(np.array(levels))

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row per observation, with the median and the 90% interval."""
        import pandas as pd

        values, sound = self.at_levels([0.05, 0.5, 0.95])
        columns = {name: getattr(self, name) for name in PREDICTION_COLUMNS}
        columns |= dict(zip(("q5", "q50", "q95"), values, strict=True))
        columns |= {name: getattr(self, name) for name in (*PREDICTION_FLAGS, "method")}
        columns["quantiles_reliable"] = sound.all(axis=0)
        if self.risk is not None:
            columns["risk"] = self.risk
        if self.survey is not None:
            columns["weight"] = self.weights
        return pd.DataFrame(columns, index=pd.Index(self.labels, name="label", tupleize_cols=False))

    def _measured(self, order: Indices | slice) -> dict[str, Measured]:
        y, mean, crps, scrps = (
            values[order] for values in (self.y, self.mean, self.crps, self.scrps)
        )
        of_risks = {} if self.validation is None else self.validation.measured
        ordered = {name: Measured(one.value, one.terms[order]) for name, one in of_risks.items()}
        return ordered | measure(y, mean, crps, scrps, self.weights[order], binary=self.binary)

    def _metrics(
        self, measured: dict[str, Measured], reliable: bool, rough: tuple[str, ...]
    ) -> dict[str, Metric]:
        """Give each measure its SE. Those that are `rough` are not reliable in any case."""
        design, degrees = self.design, None
        if self.survey is not None:
            degrees = self.survey.degrees_of_freedom
        elif self.clusters is not None:
            degrees = design.n_independent(self.n_obs) - 1
        return {
            name: Metric(
                one.value,
                # A buffer leaves few blocks, whose means can agree by chance.
                one.se(design) if self.radius is None else max(one.se(design), one.se()),
                name not in (*LOWER_IS_BETTER, *BEST_AT),
                reliable and name not in rough,
                degrees,
            )
            for name, one in measured.items()
        }

    @property
    def _rough(self) -> tuple[str, ...]:
        """The metrics that rest on pairs, if those could not be left out reliably."""
        is_sound = self.validation is None or self.validation.pairs_reliable
        return () if is_sound else _OF_PAIRS

    def _checked(self, levels: list[float], what: str) -> Floats:
        values, sound = self.at_levels(levels)
        if len(doubtful := np.flatnonzero(~sound.all(axis=0))):
            warn(
                f"The {what} is not reliable for {counted(len(doubtful), 'observation')} "
                f"({self.layout.listing(doubtful)}): too few draws carry it. Take more draws."
            )
        return values

    def _pairing(self, other: "Predictions") -> Indices:
        """Return the other's position of each of our observations, as `compare` pairs them."""
        with concerning("The predictions cannot be compared"):
            ours, theirs = (Observations(one.layout, one.y) for one in (self, other))
            order = pair(ours, theirs).order
        wrong = differing(self.y, other.y[order])
        if wrong is not None and len(rows := np.flatnonzero(wrong)):
            raise InputError(
                f"The observed data differ, at observation {self.layout.listing(rows)}. "
                "Predict the same response, in the same order or with the same labels."
            )
        if not _same_survey(self.survey, other.survey and other.survey.take(order)):
            raise InputError("These predictions have different surveys. Give both the same one.")
        if not np.array_equal(self._group_leaders(slice(None)), other._group_leaders(order)):
            raise InputError(
                "These predictions leave out different groups. Give both the same by= or near=."
            )
        return order

    def _group_leaders(self, order: Indices | slice) -> Indices:
        """Return the first member of each observation's group, however groups are numbered."""
        if self.clusters is None:
            return np.arange(self.n_obs)
        _, first, codes = np.unique(self.clusters[order], return_index=True, return_inverse=True)
        return first[codes]


def interval_levels(p: float) -> list[float]:
    return [(1 - _fraction(p, "p")) / 2, (1 + p) / 2]


def _same_survey(one: SurveyDesign | None, other: SurveyDesign | None) -> bool:
    return one is other if one is None or other is None else one.matches(other)


def _fraction(value: float, name: str) -> float:
    if not (isinstance(value, Real) and 0 < value < 1):
        raise InputError(f"{name} must be a number between 0 and 1, such as 0.9, not {value!r}.")
    return float(value)
