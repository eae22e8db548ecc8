"""Each likelihood, however it is spelt, has the terms that are written out here in NumPy.

Spellings drop constants, hide branches in functions, and move work between blocks. None changes
the posterior, and so none may change the score.
"""

import numpy as np
import pytest
from scipy import special, stats

import heldout as ho

pytest.importorskip("stanli")

N = 24
rng = np.random.default_rng(7)
x, se = rng.normal(size=N), rng.uniform(0.5, 2, N)
real, positive = rng.normal(0.5, 1.5, N), rng.lognormal(0.3, 0.6, N)
event, cause = rng.random(N) < 0.6, np.arange(N) % 3
count, trials = rng.poisson(2, N) * (rng.random(N) < 0.7), rng.integers(9, 14, N)
unit = np.where(np.arange(N) % 4 < 2, np.arange(N) % 2, rng.beta(2, 3, N))
limit = rng.uniform(1, 2.5, N)
OTHERS = {"N": N, "x": x, "se": se, "event": event, "cause": cause, "M": trials, "C": limit}

# Each is (chain, draw, 1), so that it broadcasts against the observations.
a, b = rng.normal(0.3, 0.4, (2, 1, 6, 1))
s, p = rng.uniform(0.6, 1.5, (1, 6, 1)), rng.uniform(0.2, 0.8, (1, 6, 1))
DRAWS = {"a": a[..., 0], "b": b[..., 0], "s": s[..., 0], "p": p[..., 0]}
mu = a + b * x
normal, poisson = stats.norm(mu, s), stats.poisson(np.exp(mu))
lognormal, weibull = stats.lognorm(s, scale=np.exp(mu)), stats.weibull_min(s, scale=np.exp(mu))
EACH = "for (n in 1:N)"
CASES = []


def likelihood(name, y, terms, *spellings, is_mass=False, declared="vector[N]"):
    for at, spelling in enumerate(spellings):
        blocks = {"model": spelling} if isinstance(spelling, str) else spelling
        case = ({"declared": declared} | blocks, y, terms, np.broadcast_to(is_mass, len(y)))
        CASES.append(pytest.param(*case, id=f"{name}-{at + 1}"))


def model_of(y, declared, model, functions="", made="", transformed="", saved="", var=None):
    program = f"""functions {{ {functions} }}
        data {{ int N; {declared} y; vector[N] x, se, C; array[N] int event, cause, M; }}
        transformed data {{ {made} }}
        parameters {{ real a, b; real<lower=0> s; real<lower=0, upper=1> p; }}
        transformed parameters {{ vector[N] mu = a + b * x; {transformed} }}
        model {{ a ~ normal(0, 1); b ~ normal(0, 1); s ~ exponential(1);
          {model}
        }}
        generated quantities {{ {saved} }}"""
    return ho.from_stan(program, OTHERS | {"y": y}, DRAWS, var)


likelihood(
    "mixture of three",
    real,
    np.log(sum(stats.norm(mu + shift, s).pdf(real) for shift in (-2, 0, 2)) / 3),
    f"{EACH} {{ vector[3] lp; for (c in 1:3) lp[c] = normal_lpdf(y[n] | mu[n] + 2 * c - 4, s);"
    "target += log_sum_exp(lp); }",
    f"{EACH} target += log(exp(-square((y[n] - mu[n]) / s) / 2) + exp(-square((y[n] - mu[n] - 2)"
    "/ s) / 2) + exp(-square((y[n] - mu[n] + 2) / s) / 2)) - log(s);",
    {
        "transformed": "vector[N] ll; for (i in 1:N) ll[i] = log_sum_exp({normal_lpdf(y[i] | mu[i],"
        "s), normal_lpdf(y[i] | mu[i] - 2, s), normal_lpdf(y[i] | mu[i] + 2, s)}) - log(3);",
        "model": f"{EACH} target += ll[n];",
    },
    {
        "transformed": "real total = 0; for (i in 1:N) total += log_sum_exp({normal_lpdf(y[i] | "
        "mu[i], s), normal_lpdf(y[i] | mu[i] - 2, s), normal_lpdf(y[i] | mu[i] + 2, s)});",
        "model": "target += total;",
    },
)
apart = np.where(np.arange(N) == 3, 500, 0) + 0.01 * real
likelihood(
    "narrow mixture",
    apart,
    np.logaddexp(*(stats.norm(centre, s / 100).logpdf(apart) for centre in (0, 500))) - np.log(2),
    f"{EACH} target += log_sum_exp(normal_lpdf(y[n] | 0, s/100), normal_lpdf(y[n] | 500, s/100));",
    f"{EACH} target += log_mix(0.5, normal_lpdf(y[n] | 0, s/100), normal_lpdf(y[n] | 500, s/100));",
    {
        "functions": "real two_lpdf(real y, real s) { return log_sum_exp(-square(y / s) / 2,"
        "-square((y - 500) / s) / 2) - log(s); }",
        "model": f"{EACH} y[n] ~ two(s / 100);",
    },
)
semi = positive * event
likelihood(
    "hurdle gamma",
    semi,
    np.where(event, np.log1p(-p) + stats.gamma(s, scale=np.exp(mu)).logpdf(positive), np.log(p)),
    f"{EACH} {{ (y[n] == 0) ~ bernoulli(p); if (y[n] > 0) y[n] ~ gamma(s, exp(-mu[n])); }}",
    f"{EACH} target += y[n] > 0 ? log1m(p) + gamma_lpdf(y[n] | s, exp(-mu[n])) : log(p);",
    f"{EACH} if (event[n]) {{ 0 ~ bernoulli(p); y[n] ~ gamma(s, exp(-mu[n])); }}"
    "else 1 ~ bernoulli(p);",
    {
        "functions": "real hurdle_lpdf(real y, real s, real m, real p) { if (y < 1e-10) return "
        "log(p); return log1m(p) + (s - 1) * log(y) - y / exp(m) - s * m - lgamma(s); }",
        "model": f"{EACH} y[n] ~ hurdle(s, mu[n], p);",
    },
    is_mass=~event,
)
likelihood(
    "hurdle lognormal",
    semi,
    np.where(event, np.log1p(-p) + lognormal.logpdf(positive), np.log(p)),
    f"{EACH} if (y[n] == 0) target += log(p); else target += log1m(p) - log(y[n] * s) - "
    "square((log(y[n]) - mu[n]) / s) / 2;",
    f"{EACH} if (y[n] == 0) 1 ~ bernoulli(p); else {{ 0 ~ bernoulli(p); log(y[n]) ~ normal(mu[n], "
    "s); target += -log(y[n]); }",
    f"{EACH} {{ target += (y[n] == 0) * log(p) + (y[n] != 0) * log1m(p); }}"
    f"{EACH} if (y[n] != 0) y[n] ~ lognormal(mu[n], s);",
    is_mass=~event,
    declared="vector<lower=0>[N]",
)
inner = np.clip(unit, 0.1, 0.9)
likelihood(
    "zero-one-inflated beta",
    unit,
    np.where(unit % 1 == 0, np.log(p / 2), np.log1p(-p) + stats.beta(s, 2).logpdf(unit)),
    f"{EACH} if (y[n] == 0 || y[n] == 1) target += log(p / 2); else target += log1m(p) + "
    "beta_lpdf(y[n] | s, 2);",
    f"{EACH} if (y[n] == 0 || y[n] == 1) target += log(p); else target += log(2 - 2 * p) + "
    "beta_lpdf(y[n] | s, 2);",
    {
        "functions": "real zoib_lpdf(real y, real s, real p) { if (y == 0) return log(p / 2); if "
        "(y == 1) return log(p / 2); return log1m(p) + beta_lpdf(y | s, 2); }",
        "model": f"{EACH} y[n] ~ zoib(s, p);",
    },
    is_mass=unit % 1 == 0,
)
likelihood(
    "zero-inflated Poisson",
    count,
    np.log((count == 0) * p + (1 - p) * poisson.pmf(count)),
    f"{EACH} target += log_mix(p, y[n] == 0 ? 0 : negative_infinity(), poisson_log_lpmf(y[n] | "
    "mu[n]));",
    f"{EACH} if (y[n] == 0) target += log(p + (1 - p) * exp(-exp(mu[n]))); else target += "
    "log1m(p) + y[n] * mu[n] - exp(mu[n]);",
    {
        "functions": "real zip_lpmf(int y, real m, real p) { if (y == 0) return log_sum_exp(log(p),"
        "log1m(p) - exp(m)); return log1m(p) + poisson_log_lupmf(y | m); }",
        "model": f"{EACH} y[n] ~ zip(mu[n], p);",
    },
    is_mass=True,
    declared="array[N] int",
)
likelihood(
    "zero-inflated binomial",
    count,
    np.log((count == 0) * p + (1 - p) * stats.binom(trials, special.expit(mu)).pmf(count)),
    f"{EACH} if (y[n] == 0) target += log_mix(p, 0, binomial_logit_lpmf(0 | M[n], mu[n])); else "
    "{ 0 ~ bernoulli(p); y[n] ~ binomial_logit(M[n], mu[n]); }",
    f"{EACH} target += log((y[n] == 0) * p + (1 - p) * exp(binomial_logit_lpmf(y[n] | M[n], mu[n]"
    ")));",
    f"{EACH} target += log((y[n] == 0) * p + (1 - p) * exp(y[n] * mu[n] - M[n] * log1p_exp(mu[n]"
    ")));",
    is_mass=True,
    declared="array[N] int",
)
cut = np.clip(real, -0.5, 2)
is_cut = cut != real
likelihood(
    "censored on both sides",
    cut,
    np.select([real < -0.5, real > 2], [normal.logcdf(-0.5), normal.logsf(2)], normal.logpdf(cut)),
    f"{EACH} if (y[n] <= -0.5) target += normal_lcdf(y[n] | mu[n], s); else if (y[n] >= 2) target "
    "+= normal_lccdf(y[n] | mu[n], s); else y[n] ~ normal(mu[n], s);",
    f"{EACH} if (y[n] == -0.5) target += log(Phi((-0.5 - mu[n]) / s)); else if (y[n] == 2) target "
    "+= log(Phi((mu[n] - 2) / s)); else target += -square((y[n] - mu[n]) / s) / 2 - log(s);",
    {
        "functions": "real tobit_lpdf(real y, real m, real s, real low, real high) { if (y <= low) "
        "return normal_lcdf(low | m, s); if (y >= high) return normal_lccdf(high | m, s); return "
        "normal_lpdf(y | m, s); }",
        "model": f"{EACH} y[n] ~ tobit(mu[n], s, -0.5, 2);",
    },
    {
        "made": f"int K = 0; {EACH} K += y[n] > -0.5 && y[n] < 2; array[K] int seen; {{ int k = 0;"
        f"{EACH} if (y[n] > -0.5 && y[n] < 2) {{ k += 1; seen[k] = n; }} }}",
        "model": f"y[seen] ~ normal(mu[seen], s); {EACH} {{ if (y[n] == 2) target += normal_lccdf(2"
        "| mu[n], s); if (y[n] == -0.5) target += normal_lcdf(-0.5 | mu[n], s); }",
    },
    is_mass=is_cut,
)
stopped = np.minimum(positive, limit)
likelihood(
    "censored at each row's limit",
    stopped,
    np.where(positive < limit, lognormal.logpdf(stopped), lognormal.logsf(limit)),
    f"{EACH} if (y[n] < C[n]) y[n] ~ lognormal(mu[n], s); else target += lognormal_lccdf(C[n] | "
    "mu[n], s);",
    f"{EACH} target += y[n] == C[n] ? log1m(Phi((log(C[n]) - mu[n]) / s)) : lognormal_lpdf(y[n] | "
    "mu[n], s);",
    f"{EACH} if (y[n] >= C[n]) target += normal_lccdf(log(y[n]) | mu[n], s); else target += "
    "normal_lpdf(log(y[n]) | mu[n], s) - log(y[n]);",
    is_mass=positive >= limit,
)
HAZARD = "log(s) - s * mu[n] + (s - 1) * log(y[n])"
likelihood(
    "survival",
    positive,
    np.where(event, weibull.logpdf(positive), weibull.logsf(positive)),
    f"{EACH} {{ if (event[n]) target += {HAZARD}; target += weibull_lccdf(y[n] | s, exp(mu[n]));}}",
    f"{EACH} target += event[n] * ({HAZARD}) - (y[n] / exp(mu[n]))^s;",
    "target += dot_product(to_vector(event), log(s) - s * mu + (s - 1) * log(y));"
    "target += weibull_lccdf(y | s, exp(mu));",
    {
        "functions": "real timed_lpdf(real y, int e, real s, real m) { real z = (y / exp(m))^s; if "
        "(e == 0) return -z; return log(s * z / y) - z; }",
        "model": f"{EACH} y[n] ~ timed(event[n], s, mu[n]);",
    },
    is_mass=~event,
)
likelihood(
    "cure",
    positive,
    np.where(
        event,
        np.log1p(-p) + weibull.logpdf(positive),
        np.log(p + (1 - p) * weibull.sf(positive)),
    ),
    f"{EACH} if (event[n]) target += log1m(p) + weibull_lpdf(y[n] | s, exp(mu[n])); else target += "
    "log_mix(p, 0, weibull_lccdf(y[n] | s, exp(mu[n])));",
    f"{EACH} {{ real z = (y[n] / exp(mu[n]))^s; target += event[n] ? log((1 - p) * s * z / y[n]) - "
    "z : log(p + (1 - p) * exp(-z)); }",
    f"{EACH} if (event[n] == 1) {{ 0 ~ bernoulli(p); y[n] ~ weibull(s, exp(mu[n])); }} else "
    "target += log1m((1 - p) * weibull_cdf(y[n] | s, exp(mu[n])));",
    is_mass=~event,
)
rates = np.exp(mu), s
likelihood(
    "competing risks",
    positive,
    np.select([cause == 1, cause == 2], [mu, np.log(s) + 0 * mu]) - sum(rates) * positive,
    f"{EACH} target += (cause[n] == 1) * mu[n] + (cause[n] == 2) * log(s) - (exp(mu[n])+s) * y[n];",
    f"{EACH} {{ if (cause[n] == 1) target += mu[n]; if (cause[n] == 2) target += log(s); target += "
    "exponential_lccdf(y[n] | exp(mu[n]) + s); }",
    f"{EACH} if (cause[n] == 0) target += exponential_lccdf(y[n] | exp(mu[n]) + s); else {{ y[n] ~ "
    "exponential(exp(mu[n]) + s); target += log((cause[n] == 2 ? s : exp(mu[n])) / (exp(mu[n]) + s)"
    "); }",
    is_mass=cause == 0,
)
likelihood(
    "truncated normal",
    positive,
    normal.logpdf(positive) - np.log(normal.cdf(9) - normal.cdf(0)),
    f"{EACH} y[n] ~ normal(mu[n], s) T[0, 9];",
    "y ~ normal(mu, s); target += -log(Phi((9 - mu) / s) - Phi(-mu / s));",
    f"{EACH} target += -square((y[n] - mu[n]) / s) / 2 - log(s * (erf((9 - mu[n]) / s / sqrt2()) + "
    "erf(mu[n] / s / sqrt2())));",
)
some = count + 1
likelihood(
    "zero-truncated Poisson",
    some,
    stats.poisson(s).logpmf(some) - stats.poisson(s).logsf(0),
    "y ~ poisson(s); target += -N * log1m_exp(-s);",
    f"{EACH} target += y[n] * log(s) - log(expm1(s));",
    {"transformed": "real Z = -N * poisson_lccdf(0 | s);", "model": "y ~ poisson(s); target += Z;"},
    is_mass=True,
    declared="array[N] int",
)
likelihood(
    "folded normal",
    positive,
    np.log(normal.pdf(positive) + normal.pdf(-positive)),
    f"{EACH} target += log_sum_exp(normal_lpdf(y[n] | mu[n], s), normal_lpdf(y[n] | -mu[n], s));",
    f"{EACH} target += log_mix(0.5, normal_lpdf(y[n] | mu[n], s), normal_lpdf(-y[n] | mu[n], s));",
    "y ~ normal(mu, s); target += log1p_exp(-2 * y .* mu / s^2);",
    declared="vector<lower=0>[N]",
)
likelihood(
    "half-Cauchy",
    positive,
    stats.halfcauchy(0, s).logpdf(positive) + 0 * mu,
    "y ~ student_t(1, 0, s);",
    "target += cauchy_lpdf(y | 0, s) + N * log(2);",
    "target += -log1p(square(y / s)) - log(s);",
    declared="vector<lower=0>[N]",
)
likelihood(
    "Laplace",
    real,
    stats.laplace(mu, s).logpdf(real),
    "abs(y - mu) ~ exponential(1 / s);",
    "target += -sum(abs(y - mu)) / s - N * log(s);",
    {"model": f"{EACH} target += weibull_lpdf(abs(y[n] - mu[n]) | 1, s);"},
)
likelihood(
    "known errors",
    real,
    stats.norm(mu, se).logpdf(real),
    "(y - mu) ./ se ~ std_normal();",
    {"model": "target += -0.5 * dot_self((y - mu) ./ se);", "var": "y"},
    {
        "functions": "real rough_lpdf(vector y, vector m, vector e) { return -dot_self((y - m) ./ "
        "e) / 2; }",
        "model": "y ~ rough(mu, se);",
    },
)
likelihood(
    "logit-normal",
    inner,
    normal.logpdf(special.logit(inner)) - np.log(inner * (1 - inner)),
    "logit(y) ~ normal(mu, s); target += -log(y) - log1m(y);",
    f"{EACH} target += std_normal_lpdf((logit(y[n]) - mu[n]) / s) - log(s * y[n] * (1 - y[n]));",
    {
        "made": "vector[N] z = logit(y);",
        "model": "z ~ normal(mu, s); target += -sum(log(y .* (1 - y)));",
    },
)
likelihood(
    "Box-Cox",
    positive,
    normal.logpdf(special.boxcox(positive, p)) + (p - 1) * np.log(positive),
    f"{EACH} {{ real z = (y[n]^p - 1) / p; z ~ normal(mu[n], s); target += (p - 1) * log(y[n]); }}",
    "target += normal_lpdf(expm1(p * log(y)) / p | mu, s) + (p - 1) * sum(log(y));",
    {
        "transformed": f"vector[N] z; {EACH} z[n] = (y[n]^p - 1) / p;",
        "model": "z ~ normal(mu, s); target += (p - 1) * log(y);",
    },
)
likelihood(
    "standardised",
    real,
    stats.norm(real.mean() + real.std(ddof=1) * mu, real.std(ddof=1) * s).logpdf(real),
    {"made": "vector[N] z = (y - mean(y)) / sd(y);", "model": "z ~ normal(mu, s);"},
    {
        "made": "real m = sum(y) / N, d = sqrt(dot_self(y - m) / (N - 1));",
        "model": "(y - m) / d ~ normal(mu, s); target += -N * log(d);",
    },
    "y ~ normal(mean(y) + sd(y) * mu, sd(y) * s);",
)
likelihood(
    "lognormal",
    positive,
    lognormal.logpdf(positive),
    {
        "functions": "real logged_lpdf(real y, real m, real s) { return -square((log(y) - m) / s) /"
        "2 - log(s); }",
        "model": f"{EACH} y[n] ~ logged(mu[n], s);",
    },
    "log10(y) ~ normal(mu / log(10), s / log(10)); target += -log(y);",
    {
        "model": "y ~ lognormal(mu, s);",
        "saved": f"vector[N] log_lik; {EACH} log_lik[n] = lognormal_lpdf(y[n] | mu[n], s);",
    },
)
likelihood(
    "probit",
    event.astype(int),
    stats.norm.logcdf(np.where(event, mu, -mu)),
    f"{EACH} if (y[n] == 1) target += normal_lccdf(0 | mu[n], 1); else target += normal_lcdf(0 | "
    "mu[n], 1);",
    "target += std_normal_lcdf((2 * to_vector(y) - 1) .* mu);",
    "target += dot_product(to_vector(y), log(Phi(mu))) + sum((1 - to_vector(y)) .* log(Phi(-mu)));",
    is_mass=True,
    declared="array[N] int",
)

by_cause = np.minimum(real, cause)
SPLIT = (
    f"int K = 0; {EACH} K += y[n] < cause[n]; array[K] int seen; array[N - K] int late; {{ int i = "
    f"1, j = 1; {EACH} if (y[n] < cause[n]) {{ seen[i] = n; i += 1; }} "
    "else { late[j] = n; j += 1; } }"
)
likelihood(
    "censored at each group's limit",
    by_cause,
    np.where(real < cause, normal.logpdf(real), normal.logsf(cause)),
    {
        "made": "vector[3] U = [0, 1, 2]';",
        "model": f"{EACH} if (y[n] >= U[cause[n] + 1]) target += normal_lccdf(y[n] | mu[n], s); "
        "else y[n] ~ normal(mu[n], s);",
    },
    {
        "made": SPLIT,
        "model": "y[seen] ~ normal(mu[seen], s); target += normal_lccdf(y[late] | mu[late], s);",
    },
    {
        "made": SPLIT,
        "model": "y[seen] ~ normal(mu[seen], s); for (j in 1:size(late)) target += "
        "normal_lccdf(cause[late[j]] | mu[late[j]], s);",
    },
    is_mass=real >= cause,
)
rounded = np.round(2 * real) / 2
likelihood(
    "rounded",
    rounded,
    np.log(normal.cdf(rounded + 0.25) - normal.cdf(rounded - 0.25)),
    f"{EACH} target += log(Phi((y[n] + 0.25 - mu[n]) / s) - Phi((y[n] - 0.25 - mu[n]) / s));",
    f"{EACH} target += log(normal_cdf(y[n] + 0.25 | mu[n], s) - "
    "normal_cdf(y[n] - 0.25 | mu[n], s));",
    f"{EACH} {{ real above = normal_lcdf(y[n] + 0.25 | mu[n], s); target += log_diff_exp(above, "
    "normal_lcdf(y[n] - 0.25 | mu[n], s)); }",
    is_mass=True,
)
angle = np.arctan(real)
likelihood(
    "von Mises",
    angle,
    stats.vonmises(s, mu).logpdf(angle),
    "target += s * cos(y - mu) - log_modified_bessel_first_kind(0, s);",
    "y - mu ~ von_mises(0, s);",
    {
        "made": "array[N] int zeros = rep_array(0, N);",
        "model": f"{EACH} zeros[n] ~ poisson(9 - von_mises_lpdf(y[n] | mu[n], s));",
    },
    declared="vector<lower=-pi(), upper=pi()>[N]",
)
separated = real / 3 + np.where(event, 8, -8)
likelihood(
    "mixture on both sides of zero",
    separated,
    np.logaddexp(*(stats.norm(c, s / 3).logpdf(separated) for c in (-8, 8))) - np.log(2),
    f"{EACH} target += log_sum_exp(normal_lpdf(y[n] | -8, s / 3), normal_lpdf(y[n] | 8, s / 3));",
    "abs(y) ~ normal(8, s / 3);",
    f"{EACH} y[n] ~ normal(y[n] > 0 ? 8 : -8, s / 3);",
)


@pytest.mark.parametrize(("blocks", "y", "terms", "is_mass"), CASES)
def test_every_spelling_has_the_same_terms(blocks, y, terms, is_mass):
    model = model_of(y, **blocks)
    assert {finding.code for finding in model.findings} <= {"restored_constant"}
    np.testing.assert_allclose(ho.read(model).to_numpy(), terms, rtol=0, atol=1e-5)
    np.testing.assert_allclose(model.y, y)
    np.testing.assert_array_equal(model.is_mass, is_mass)
