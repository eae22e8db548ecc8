"""Names that are reused in another scope, and loops over a container's elements."""

import numpy as np
import pytest
from scipy import stats

import heldout as ho

pytest.importorskip("stanli")

rng = np.random.default_rng(3)
x, y, Y = rng.normal(size=6), rng.normal(size=6), rng.normal(size=(3, 2))
DATA = {"N": 6, "x": x, "y": y, "Y": Y, "A": [Y, Y + 1]}
m, s = rng.normal(size=(1, 8)), rng.uniform(0.6, 1.5, (1, 8))


def terms_of(model, functions="", made="", transformed="", saved=""):
    code = f"""functions {{ {functions} }}
        data {{ int N; vector[N] x, y; matrix[3, 2] Y; array[2] matrix[3, 2] A; }}
        transformed data {{ {made} }}
        parameters {{ real m; real<lower=0> s; }}
        transformed parameters {{ {transformed} }}
        model {{ m ~ normal(0, 1); s ~ exponential(1); {model} }}
        generated quantities {{ {saved} }}"""
    return ho.read(ho.from_stan(code, DATA, {"m": m, "s": s})).to_numpy()


def normal(values, slope=1):
    return stats.norm.logpdf(np.ravel(values), m[..., None] * slope, s[..., None])


REUSED = {
    "a local of the data and a parameter": {
        "made": "real top; { vector[N] m = y; top = max(m); }",
        "model": "y ~ normal(m * x, s);",
    },
    "a counter and a parameter": {
        "made": "vector[N] z; for (s in 1:N) z[s] = x[s];",
        "model": "y ~ normal(m * z, s);",
    },
    "locals of two blocks": {
        "transformed": "real spread; { vector[N] mu = y - m; spread = sd(mu); }",
        "model": "for (n in 1:N) { real mu = m * x[n]; y[n] ~ normal(mu, s); }",
    },
    "locals side by side": {
        "model": """{ real v = m; v ~ normal(0, 3); }
            for (n in 1:N) { real v = y[n]; v ~ normal(m * x[n], s); }""",
    },
    "a local and a later counter": {
        "model": "{ vector[2] n = [m, s]'; n ~ normal(0, 3); }"
        "for (n in 1:N) y[n] ~ normal(m * x[n], s);",
    },
    "a local and a generated quantity": {
        "model": "vector[N] mu = m * x; y ~ normal(mu, s);",
        "saved": """real mu = normal_rng(m, s); vector[N] log_lik;
            for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | m * x[n], s);""",
    },
    "two locals of generated quantities": {
        "model": "y ~ normal(m * x, s);",
        "saved": """vector[N] again, log_lik;
            for (n in 1:N) { real mu = normal_rng(m, s); again[n] = mu; }
            for (n in 1:N) { real mu = m * x[n]; log_lik[n] = normal_lpdf(y[n] | mu, s); }""",
    },
    "a local and a function": {
        "made": "{ real exp = y[1]; }",
        "model": "{ real exp = m; } { vector[N] exp = m * log(exp(x)); y ~ normal(exp, s); }",
    },
    "the new name is in use too": {
        "made": "vector[N] mu_2 = x; { real mu = y[1]; }",
        "model": "{ real mu = m; } { vector[N] mu = m * mu_2; y ~ normal(mu, s); }",
    },
}


@pytest.mark.parametrize("blocks", REUSED.values(), ids=REUSED)
def test_a_reused_name_is_another_variable(blocks):
    np.testing.assert_allclose(terms_of(**blocks), normal(y, x))


def test_a_local_of_the_data_does_not_decide_a_branch_on_a_parameter():
    made = "real top; { real m = 7; top = m * y[1]; }"
    model = "real centre = m; if (m > 6) centre = 100; y ~ normal(centre, s);"
    np.testing.assert_allclose(terms_of(model, made=made), normal(y))


@pytest.mark.parametrize(
    ("loops", "values"),
    [
        ("for (v in y)", y),
        ("for (v in Y)", Y),
        ("for (v in Y[2:3])", Y[1:]),
        ("for (v in Y[:, 2])", Y[:, 1]),
        ("for (v in A[2])", Y + 1),
        ("for (M in A) for (v in M)", [Y, Y + 1]),
    ],
)
def test_a_loop_over_elements(loops, values):
    np.testing.assert_allclose(terms_of(f"{loops} v ~ normal(m, s);"), normal(values))


def test_a_loop_over_a_functions_matrix():
    function = "void each_lp(matrix M, real m, real s) { for (v in M) v ~ normal(m, s); }"
    np.testing.assert_allclose(terms_of("each_lp(Y, m, s);", function), normal(Y))


@pytest.mark.parametrize(
    ("matrix", "values"),
    [
        ("Y", Y),
        ("Y'", Y.T),
        ("2 * exp(Y)", 2 * np.exp(Y)),
        ("Y * Y'", Y @ Y.T),
        ("Y * Y[1]'", Y @ Y[0]),
    ],
)
def test_elements_come_in_stans_order(matrix, values):
    """The terms are proved against Stan's own loop, and the order changes this centre."""
    model = f"real c = 0; for (v in {matrix}) c = c / 2 + v; y ~ normal(m * c, s);"
    centre = np.ravel(values) @ 0.5 ** np.arange(values.size)[::-1]
    np.testing.assert_allclose(terms_of(model), normal(y, centre))
