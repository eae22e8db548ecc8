"""Programs as they were written for rstan 2.32 and before give the terms written out here."""

import numpy as np
import pytest
from scipy import special, stats

import heldout as ho
from heldout.models.adapters.stan.loading import load
from heldout.models.adapters.stan.running.inputs import inputs_of

pytest.importorskip("stanli")

N = 10
rng = np.random.default_rng(2)
x, y, k = rng.normal(size=N), rng.uniform(0.5, 3, N), rng.poisson(2, N)
g, seen = np.arange(N) % 3, (np.arange(N) % 4 > 0).astype(int)
counts = rng.multinomial(9, [0.2, 0.3, 0.5], N)
DATA = {"N": N, "x": x, "y": y, "k": k, "g": g + 1, "seen": seen, "counts": counts, "offset": y / 3}
a, b = rng.normal(0, 0.5, (2, 1, 8, 1))
s, u = rng.uniform(0.6, 1.5, (1, 8, 1)), rng.normal(size=(1, 8, 3))
DRAWS = {"a": a[..., 0], "b": b[..., 0], "s": s[..., 0], "u": u, "upper": s[..., 0]}
mu = a + b * x
normal = stats.norm(mu, s)


def program(model, functions="", made="", transformed="", saved=""):
    return f"""# Written in 2018, for rstan.
        functions {{ {functions} }}
        data {{
          int<lower=1> N;  # don't use "N" for {{anything}} else
          real x[N];
          real<lower=0> y[N];
          int<lower=0> k[N]; int<lower=1,upper=3> g [N];
          int seen[N]; int counts[N, 3];
          vector[N] offset;
        }}
        transformed data {{ {made} }}
        parameters {{ real a; real b; real<lower=0> s; real u[3]; }}
        transformed parameters {{
          real mu[N];
          for (i in 1:N) mu[i] <- a + b * x[i];
          {transformed}
        }}
        model {{
          {model}
          a ~ normal(0, 1); b ~ normal(0, 1); s ~ cauchy(0, 2.5); u ~ normal(0, 1);
        }}
        generated quantities {{ {saved} }}"""


def own_dirichlet_multinomial(alpha):
    total = alpha.sum(axis=-1)
    each = special.gammaln(alpha + counts) - special.gammaln(alpha) - special.gammaln(counts + 1)
    return special.gammaln(10) + special.gammaln(total) - special.gammaln(total + 9) + each.sum(-1)


def kernel_conditionals():
    distances = np.subtract.outer(x, x) ** 2
    covariance = np.exp(-distances / 2) + s[..., None] * np.eye(N)
    precision = np.linalg.inv(covariance)
    diagonal = np.einsum("...ii->...i", precision)
    pulls = np.einsum("...ij,...j->...i", precision, y - mu)
    return stats.norm.logpdf(pulls / diagonal, scale=diagonal**-0.5)


PROGRAMS = {
    "varying intercepts": (
        program("for (i in 1:N) y[i] ~ normal(mu[i] + u[g[i]], s);"),
        stats.norm(mu + u[..., g], s).logpdf(y),
    ),
    "an offset by that name": (
        program("k ~ poisson_log(to_vector(mu) + offset);"),
        stats.poisson(np.exp(mu + y / 3)).logpmf(k),
    ),
    "censoring": (
        program("""for (i in 1:N) {
            if (seen[i]) increment_log_prob(weibull_log(y[i], s, exp(mu[i])));
            else increment_log_prob(weibull_ccdf_log(y[i], s, exp(mu[i]))); }"""),
        np.where(
            seen,
            stats.weibull_min.logpdf(y, s, scale=np.exp(mu)),
            stats.weibull_min.logsf(y, s, scale=np.exp(mu)),
        ),
    ),
    "a mixture": (
        program("""for (i in 1:N) {
            real ps[2];
            ps[1] <- log(0.3) + normal_log(y[i], mu[i], s);
            ps[2] <- log(0.7) + normal_log(y[i], 0, 2);
            increment_log_prob(log_sum_exp(ps)); }"""),
        np.log(0.3 * normal.pdf(y) + 0.7 * stats.norm.pdf(y, 0, 2)),
    ),
    "a probit": (
        program("for (i in 1:N) seen[i] ~ bernoulli(normal_cdf(mu[i], 0, 1));"),
        stats.bernoulli(stats.norm.cdf(mu)).logpmf(seen),
    ),
    "a density of the user's, truncated": (
        program(
            "for (i in 1:N) y[i] ~ waiting(exp(mu[i])) T[0.25, 4];",
            functions="""
              real waiting_log(real t, real rate) { return log(rate) - rate * t; }
              real waiting_cdf_log(real t, real rate) { return log1m_exp(-rate * t); }
              real waiting_ccdf_log(real t, real rate) { return -rate * t; }""",
        ),
        mu - np.exp(mu) * y - np.log(np.exp(-np.exp(mu) / 4) - np.exp(-4 * np.exp(mu))),
    ),
    "a mass of the user's": (
        program(
            "for (i in 1:N) increment_log_prob(hits_log(k[i], 9, inv_logit(mu[i])));",
            functions="""real safe_log(real p) { return log(p); }
              real hits_log(int k, int n, real p) {
                return binomial_coefficient_log(n, k) + multiply_log(k, p)
                       + (n - k) * safe_log(1 - p); }""",
        ),
        stats.binom(9, special.expit(mu)).logpmf(k),
    ),
    "a distribution that Stan has gained since": (
        program(
            "for (i in 1:N) counts[i] ~ dirichlet_multinomial(exp(to_vector(u)));",
            functions="""real dirichlet_multinomial_lpmf(int[] y, vector alpha) {
                return lgamma(sum(y) + 1) - sum(lgamma(to_vector(y) + 1)) + lgamma(sum(alpha))
                       - lgamma(sum(alpha) + sum(y))
                       + sum(lgamma(alpha + to_vector(y))) - sum(lgamma(alpha)); }""",
        ),
        own_dirichlet_multinomial(np.exp(u)[..., None, :]),
    ),
    "a Gaussian process": (
        program("""matrix[N, N] K = cov_exp_quad(x, 1.0, 1.0) + diag_matrix(rep_vector(s, N));
            to_vector(y) ~ multi_normal(to_vector(mu), K);"""),
        kernel_conditionals(),
    ),
    "a differential equation": (
        program(
            """real z[N, 1] = integrate_ode_rk45(decay, {3.0}, 0, times, {s}, x_r, x_i,
                                                 1e-10, 1e-10, 1e6);
               for (i in 1:N) y[i] ~ lognormal(log(z[i, 1]), 1);""",
            functions="""real[] decay(real t, real[] z, real[] theta, data real[] x_r, int[] x_i) {
                real dz[1]; dz[1] <- -theta[1] * z[1]; return dz; }""",
            made="real x_r[0]; int x_i[0]; real times[N]; for (i in 1:N) times[i] <- i / 10.0;",
        ),
        stats.lognorm.logpdf(y, 1, scale=3 * np.exp(-s * np.arange(1, N + 1) / 10)),
    ),
    "a scale by if_else and fabs": (
        program("for (i in 1:N) y[i] ~ normal(mu[i], if_else(x[i] > 0, s, fabs(b) + 1));"),
        stats.norm(mu, np.where(x > 0, s, np.abs(b) + 1)).logpdf(y),
    ),
    "a log_lik that reuses a name": (
        program(
            "vector[N] eta; for (i in 1:N) eta[i] <- mu[i]; y ~ normal(eta, s);",
            saved="""real log_lik[N]; real y_rep[N]; real eta;
              for (i in 1:N) {
                eta <- mu[i];
                log_lik[i] <- normal_log(y[i], eta, s);
                y_rep[i] <- normal_rng(eta, s); }""",
        ),
        normal.logpdf(y),
    ),
}


@pytest.mark.parametrize(("code", "terms"), PROGRAMS.values(), ids=PROGRAMS)
def test_programs_of_2018(code, terms):
    np.testing.assert_allclose(ho.read(ho.from_stan(code, DATA, DRAWS)).to_numpy(), terms, 1e-7)


def value_of(statements, functions=""):
    """The variable z after these statements, in a program that can only be read as an old one."""
    code = f"""functions {{ {functions} }} parameters {{ real m; real old[1]; }}
        model {{ real z; int n = -3; real zero = 0; {statements} target += z; }}"""
    _, posterior = load(inputs_of(code, None, None).source, None)
    return posterior.log_density(np.array([[-2.0, 0]]))[0]


# The variable m is -2. Stan 2.32 gives `fabs` of an integer as a real, and `if_else` as an integer.
VALUES = [
    ("z<-m;", -2),
    ("z <- -m;", 2),
    ("if (m < 0) z<-1; else z<-2;", 1),
    ("z = fabs(n) / 2;", 1.5),
    ("z = 3 / fabs(n + 1)^2;", 0.75),
    ("z = fabs(m) + sum(fabs({m, m}));", 6),
    ("z = if_else(n, 3, 4) / 2;", 1),
    ("z = 2 * if_else(n > 0 ? 1 : 0, 5, if_else(0, 1, m + 1));", -2),
    ("z = 1; if (m) z += 2; if (zero) z += 4; if (m * zero) z += 8;", 3),
    ("z = (m && zero) + 2 * (zero || fabs(m)) + 4 * !zero + 8 * !(m + 1) + 16 * !!m;", 22),
    ("z = 0; { real left = 2; while (left) { left -= 1; z += 5; } }", 10),
    ("z = 0; for (v in {0.0, 1.5}) if (v) z += 1;", 1),
    ("target += 4; z = get_lp();", 8),
    ("{ real w[2, 2] = {{1, 2}, {3, 4}}; w[:][1] = {7.0, 8}; z = w[2][1] + w[1, 2]; }", 10),
    ("{ vector[2] w[3]; matrix[2, 3] v[\n4, 5]; z = size(w) + num_elements(v); }", 123),
    ("z = poisson_log(1, 2) - poisson_log_log(1, log(2)) + normal_cdf_log(0, 0, 1);", np.log(0.5)),
    ("z = neg_binomial_2_log(0, 1, 1) + std_normal_ccdf_log(0);", np.log(0.25)),
    ("{ real lower = 1; real upper[1] = {2}; real offset = 3; z = lower + upper[1] + offset; }", 6),
    ("{ real jacobian = 1; real tuple; tuple = 2; jacobian += tuple; z = jacobian; }", 3),
]


@pytest.mark.parametrize(("statements", "value"), VALUES)
def test_removed_features_keep_their_meaning(statements, value):
    assert value_of(statements) == pytest.approx(value)


FUNCTIONS = [
    ("real[,] f(real[]v) { return {v, v}; }", "f({m, 1})[2, 1]", -2),
    ("real f(vector[ , ] v, data int[] k) { return v[1, 1, k[1]]; }", "f({{[m, 5]'}}, {2})", 5),
    ("real f(real[] v); real f(real[] v) { return v[1]; }", "f({m})", -2),
    ("real ramp_cdf(real t, real w) { return t / w; }", "ramp_cdf(m, 4)", -0.5),
    ("real add_log(real p, real q) { return p + log(q); }", "add_log(m, 1)", -2),
    ("real norm2(vector v) { return dot_self(v); }", "norm2([m, 1]')", 5),
    ("real f(real offset, real upper) { return offset < upper; }", "f(m, 1)", 1),
]


@pytest.mark.parametrize(("function", "called", "value"), FUNCTIONS)
def test_old_functions_keep_their_meaning(function, called, value):
    assert value_of(f"z = {called};", function) == pytest.approx(value)


def test_every_constrained_type_can_be_an_old_array():
    types = [
        "real<lower=-1, upper=(2 > 1 ? 1 : 2)>",
        "real<offset=1, multiplier=2>",
        "row_vector<lower=0>[2]",
        "matrix<upper=0>[2, 1]",
        "simplex[3]",
        "ordered[2]",
        "positive_ordered[2]",
        "corr_matrix[2]",
        "cov_matrix[2]",
        "cholesky_factor_corr[2]",
        "cholesky_factor_cov[3, 2]",
    ]
    old, new = (
        load(inputs_of(f"parameters {{ {' '.join(declared)} }}", None, None).source, None)[1]
        for declared in (
            [f"{one} p{at}[2, 3];" for at, one in enumerate(types)],
            [f"array[2, 3] {one} p{at};" for at, one in enumerate(types)],
        )
    )
    points = rng.normal(size=(2, new.dim))
    assert old.names == new.names
    np.testing.assert_array_equal(old.constrain(points), new.constrain(points))


def test_reserved_names_stay_the_users():
    code = """data { int N; real lower[N]; int offset[N]; }
        parameters { real<lower=0, upper=max(lower)> upper; }
        model { lower ~ normal(0, upper); }"""
    data = {"N": N, "lower": y, "offset": g}
    model = ho.from_stan(code, data, DRAWS, var="lower")
    assert (model.names, model.layout.describe([0])) == (("upper",), ["lower[1]"])
    with pytest.raises(ho.InputError, match=r"'lower' \(line 1\).*name=lower;"):
        ho.from_stan(code, data | {"lower": y[1:]})


def test_a_mistake_in_an_old_program_is_shown_as_it_was_written():
    with pytest.raises(ho.InputError) as refusal:
        ho.from_stan(program("real w[N]; w[1] <- sigma;  # the scale"), DATA)
    heading, quoted, explanation, *_ = str(refusal.value).split("\n")
    assert heading == "Semantic error in line 19:"
    assert quoted.strip() == "real w[N]; w[1] <- sigma;  # the scale"
    assert '"sigma" not in scope' in explanation


def test_lines_keep_their_numbers_in_later_refusals():
    code = program("real w[N,\n 2];\n k ~ poisson(x[N + 1] * s);")
    with pytest.raises(ho.InputError, match="line 21"):
        ho.from_stan(code, DATA)
