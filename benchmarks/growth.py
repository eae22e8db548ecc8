"""How the time and memory of the manual's examples grow, and how long a terminal stays silent.

    python benchmarks/growth.py [--times 1,10] [--cap SECONDS] [CASE ...]

A case runs on simulated data of the manual's size, multiplied by each of the `times`. That multiplies
the rows, unless the case's name ends with something else, as `fit/groups` does. A CASE may be a
pattern such as 'kfold*'. The arguments of a case name its inputs, which are made before it is timed.
Each run is a fork of a process that has already loaded the modules and kernels, and its output goes to
a pseudo-terminal. It is ended after `cap` CPU seconds. The memory is what the run adds. Linux only.
"""

import argparse
import inspect
import json
import os
import pty
import re
import resource
import shlex
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import heldout as ho
from heldout.cli.main import main as heldout_command

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
FORMULAS = {"flat": "y ~ 1", "line": "y ~ x", "hump": "y ~ x + I(x^2)", "cubic": "y ~ poly(x, 3)"}
SERIES = """data { int N; vector[N] y; } parameters { real<lower=0, upper=1> r; real<lower=0> s; }
model { vector[N] e; e[1] = y[1]; for (t in 2:N) e[t] = y[t] - r * e[t - 1]; e ~ normal(0, s); }"""
rng = np.random.default_rng(1)


def fit(formula, table, family="gaussian", **options):
    return ho.fit(formula, table, family=family, seed=1, **options)


def command(line):
    heldout_command(shlex.split(line), standalone_mode=False)


def table_of(rows, groups=20, columns=8):
    """Return a table with predictors and a response for every kind of example."""
    t = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x").rename(columns={"x0": "x"})
    noise, g = rng.normal(size=rows), np.arange(rows) * groups // rows
    effect, serial = rng.normal(0, 0.7, groups)[g], pd.Series(noise).ewm(alpha=0.2).mean()
    onset, follow_up = rng.exponential(np.exp(-t.x)), rng.uniform(0, 4, rows)
    east, north = rng.uniform(0, np.sqrt(rows), (2, rows))
    return t.assign(
        y=rng.poisson(np.exp(1 + 0.5 * t.x - 0.3 * t.x**2)),
        z=t.x - 0.7 * t.x1 + noise,
        count=rng.poisson(np.exp(1 + 0.5 * t.x + effect)),
        income=0.5 * t.x + effect + noise,
        level=3 * serial,
        height=np.sin(east) + np.cos(north) + 0.5 * noise,
        gappy=t.x1.where(np.arange(rows) % 3 > 0),
        ill=onset < 1,
        time=np.minimum(onset, follow_up),
        seen=onset < follow_up,
        plot=rng.choice(["north", "south"], rows),
        weight=rng.uniform(50, 200, rows),
        **{"g": g, "region": 4 * g // groups, "day": np.arange(rows), "east": east, "north": north},
    )


def labelled(table):
    return table.assign(level=table.g.map("L{}".format))


def tree_of(species):
    split = np.arange(species)
    shared = sum(split[:, None] >> depth == split >> depth for depth in range(8))
    return pd.DataFrame(shared / 8, index=split, columns=split)


def correlated(rows):
    mean = rng.normal(0, 0.1, (4, 1000, 1))
    return ho.correlated(rng.normal(size=rows), mean, covariance=tree_of(rows))


def own_model(y):
    return ho.Model(
        draws=rng.normal(y.mean(), len(y) ** -0.5, size=(4, 1000, 1)),
        n_obs=len(y),
        log_density=lambda points: stats.norm.logpdf(y, points).sum(axis=1),
        log_lik=lambda points, indices: stats.norm.logpdf(y[indices], points),
    )


def saved(name, write):
    write(name)
    return name


def everything(formula, table):
    return f"{formula} ~ " + " + ".join(table.filter(regex=r"^x\d*$"))


SURVEY = ho.Survey("weight", strata="region", psu="g")
INPUTS = {
    "table": lambda n: table_of(100 * n),
    "groups": lambda n: table_of(120 * n, groups=30 * n),
    "columns": lambda n: table_of(100, columns=8 * n),
    "villages": lambda n: table_of(800 * n, groups=80 * n),
    "patients": lambda n: table_of(250 * n),
    "csv": lambda table: saved("table.csv", lambda name: table.to_csv(name, index=False)),
    "test": lambda patients: saved("test.csv", lambda name: patients.to_csv(name, index=False)),
    "xlsx": lambda table: saved("table.xlsx", lambda name: table.to_excel(name, index=False)),
    "fits": lambda table: {name: fit(f, table, "poisson") for name, f in FORMULAS.items()},
    "hump": lambda table: fit("y ~ poly(x, 2) + plot", table, "poisson"),
    "line": lambda table: fit("z ~ x", table),
    "levels": lambda n: fit("y ~ x + level", labelled(table_of(1000, groups=5 * n)), "poisson"),
    "long": lambda n: fit("y ~ poly(x, 2)", table_of(100), "poisson", draws=1000 * n),
    "broad": lambda columns, n: fit(everything("z", columns.iloc[:, : 3 * n]), columns),
    "many": lambda columns: {
        x: fit(f"z ~ {x}", columns) for x in columns.filter(regex="x.*[135]$")
    },
    "mixed": lambda groups: fit("count ~ x + (1|g)", groups, "poisson"),
    "clumped": lambda table: fit("count ~ x + (1|g)", table, "poisson"),
    "trends": lambda table: [fit(f, table) for f in ("level ~ 1", "level ~ poly(day, 5)")],
    "serial": lambda table: fit("level ~ ar(day)", table),
    "field": lambda table: fit("height ~ gp(east, north)", table),
    "imputed": lambda table: [fit(f, table, missing="impute") for f in ("z ~ x", "z ~ x + gappy")],
    "surveyed": lambda villages: [fit(f"income ~ {x}", villages, survey=SURVEY) for x in "1x"],
    "ill": lambda patients: fit("ill ~ x", patients, "bernoulli"),
    "survival": lambda patients: fit("Surv(time, seen) ~ x", patients, "weibull"),
    "ranking": lambda fits: ho.compare(fits),
    "predicted": lambda ill: ho.predictions(ill),
    "stored": lambda hump: saved("hump.fit", hump.save),
    "data": lambda table: {"N": len(table), "x": table.x.to_numpy(), "y": table.y.to_numpy()},
    "program": lambda data: ho.from_stan(EXAMPLES / "hump.stan", data, seed=1),
    "draws": lambda n: stats.norm.logpdf(rng.normal(size=100 * n), rng.normal(0, 0.1, (4000, 1))),
    "frame": lambda draws: pd.DataFrame(draws).rename(columns=lambda i: f"log_lik[{i + 1}]"),
    "npy": lambda draws: saved("draws.npy", lambda name: np.save(name, draws)),
    "text": lambda frame: saved("draws.csv", lambda f: np.savetxt(f, frame, "%.6g", ",")),
    "parquet": lambda frame: saved("draws.parquet", frame.to_parquet),
}
CASES = {
    "fit": lambda table: str(fit("y ~ x + I(x^2)", table, "poisson").summary()),
    "fit/draws": lambda n: str(fit("y ~ x", table_of(100), "poisson", draws=1000 * n).summary()),
    "fit/groups": lambda groups: str(fit("count ~ x + (1|g)", groups, "poisson").summary()),
    "fit_sigma": lambda table: ho.loo(fit("z ~ x; sigma ~ x", table)),
    "fit_prior": lambda table: ho.loo(fit("z ~ x", table, priors={"x": stats.halfnorm(0, 5)})),
    "fit_smooth": lambda table: ho.loo(fit("y ~ s(x)", table, "poisson")),
    "fit_shrinkage/columns": lambda columns: fit(everything("z", columns), columns, shrinkage=True),
    "loo": lambda hump: str(ho.loo(hump)),
    "loo/draws": lambda long: ho.loo(long),
    "loo_mixed": lambda clumped: ho.loo(clumped),
    "loo_mixed/groups": lambda mixed: ho.loo(mixed),
    "loo_by": lambda line: ho.loo(line, by="g"),
    "loo_by/groups": lambda line: ho.loo(line, by=np.arange(line.n_obs) // 5),
    "loo_by_mixed/groups": lambda mixed: ho.loo(mixed, by="g"),
    "loo_subsample": lambda line, n: ho.loo_subsample(line, 20 * n),
    "loo_mixture": lambda line: ho.loo_mixture(line),
    "repair": lambda n: ho.loo(own_model(np.r_[rng.normal(size=6 * n), [14.0] * n]), seed=1),
    "criteria": lambda fits: str(ho.criteria(fits)),
    "waic_dic_aic": lambda hump: (ho.waic(hump), ho.dic(hump), ho.aic(hump)),
    "compare": lambda fits: str(ho.compare(fits).pairwise()),
    "compare/models": lambda many: ho.compare(many).to_html(),
    "kfold": lambda hump: ho.kfold(hump, k=10),
    "kfold_by_mixed/groups": lambda mixed: ho.kfold(mixed, k=5, by="g"),
    "kfold/folds": lambda n: ho.kfold(fit("z ~ x", table_of(100)), k=10 * n),
    "kfold_near": lambda trends: ho.kfold(trends[0], near="day", k=5),
    "lfo": lambda line: ho.lfo(line, start=line.n_obs // 5),
    "lfo_spline": lambda table: ho.lfo(fit("z ~ ns(x, 3)", table), start=len(table) * 9 // 10),
    "lfo_ar": lambda serial: ho.lfo(serial, start=serial.n_obs * 9 // 10),
    "alarm": lambda trends: ho.compare(trends),
    "near": lambda trends: ho.plot.radius(ho.compare(trends, near="day", radius=[0, 1, 2])),
    "near_x": lambda line: ho.loo(line, near="x", radius=0.1),
    "near_mixed/groups": lambda mixed: ho.loo(mixed, near="day", radius=2),
    "near_space": lambda line: ho.loo(line, near=["east", "north"], radius=1),
    "ar": lambda table: ho.loo(fit("level ~ ar(day)", table)),
    "ar_predict": lambda serial, n: serial.predict({"day": serial.n_obs + np.arange(3 * n)}),
    "gp": lambda table: ho.loo(fit("height ~ gp(east, north)", table)),
    "covariance/groups": lambda n: ho.loo(
        fit("income ~ (1|g)", table_of(60 * n, 20 * n), covariance={"g": tree_of(20 * n)})
    ),
    "correlated": lambda n: ho.loo(correlated(30 * n)),
    "correlated_by/groups": lambda n: ho.loo(correlated(30 * n), by=np.arange(30 * n) // 3),
    "integrate/groups": lambda groups, n: ho.loo(
        ho.integrate(
            groups["count"],
            rng.normal(1, 0.02, (4, 1000, 1)) + 0.5 * groups.x.to_numpy(),
            rng.normal(0.7, 0.02, (4, 1000)),
            groups.g,
            family="poisson",
        )
    ),
    "impute": lambda table: fit("z ~ x + gappy", table, missing="impute"),
    "impute_compare": lambda imputed: ho.compare(imputed),
    "impute_predict": lambda imputed, table: imputed[1].predict_mean(table),
    "survey": lambda villages: fit("income ~ x", villages, survey=SURVEY),
    "survey_compare": lambda surveyed: ho.compare(surveyed),
    "survey_contrast": lambda surveyed: ho.contrast(surveyed[1], "x"),
    "survey_predictions": lambda surveyed: ho.predictions(surveyed[1]),
    "predictions": lambda hump: str(ho.predictions(hump)),
    "predictions/draws": lambda long: str(ho.predictions(long)),
    "predictions_binary": lambda ill: str(ho.predictions(ill)),
    "predictions_kfold": lambda ill: str(ho.predictions(ill, k=10)),
    "predictions_test": lambda ill, patients: str(ho.predictions(ill, new_data=patients)),
    "predictions_survival": lambda survival: str(ho.predictions(survival, horizon=2)),
    "average": lambda ranking, fits, table: ho.average(ranking, fits, new_data=table, seed=1),
    "contrast": lambda hump: (ho.contrast(hump, "plot"), ho.contrast(hump, "x", by="plot")),
    "contrast/levels": lambda levels: ho.plot.contrast(ho.contrast(levels, "level")),
    "contrast_by/levels": lambda levels: ho.contrast(levels, "x", by="level"),
    "contrast_fits": lambda fits: ho.contrast(fits, "x"),
    "contrast_mixed/groups": lambda mixed: ho.contrast(mixed, "x"),
    "drop1": lambda hump: ho.plot.drop1(ho.drop1(hump)),
    "drop1/columns": lambda broad: ho.drop1(broad),
    "search": lambda table: ho.search(everything("z", table), table, seed=1),
    "search/columns": lambda columns: ho.search(everything("z", columns), columns, seed=1),
    "search_mixed/groups": lambda groups: ho.search("income ~ x + x1 + (1|g)", groups, seed=1),
    "sensitivity": lambda hump: ho.plot.sensitivity(ho.sensitivity(hump)),
    "sensitivity_mixed/groups": lambda mixed: ho.sensitivity(mixed),
    "sensitivity/columns": lambda broad: ho.sensitivity(broad),
    "sensitivity_fits": lambda fits: ho.sensitivity(fits),
    "evidence": lambda hump: ho.evidence(hump, seed=1),
    "evidence/columns": lambda broad: ho.evidence(broad, seed=1),
    "evidence_mixed/groups": lambda mixed: ho.evidence(mixed, seed=1),
    "bayes_factors": lambda fits: ho.bayes_factors(fits, seed=1),
    "bayes_factors/models": lambda many: ho.bayes_factors(many, seed=1),
    "stan": lambda data: ho.from_stan(EXAMPLES / "hump.stan", data, seed=1),
    "stan_loo": lambda program: ho.loo(program),
    "stan_kfold_by/groups": lambda program: ho.kfold(
        program, k=2, by=np.arange(program.n_obs) // 5
    ),
    "stan_lfo": lambda program: ho.lfo(program, start=program.n_obs // 2),
    "stan_near": lambda program: ho.loo(program, near="x", radius=0.1),
    "stan_predictions": lambda program: ho.predictions(program),
    "stan_bayes": lambda program: (ho.evidence(program), ho.sensitivity(program)),
    "stan_series": lambda table: ho.loo(ho.from_stan(SERIES, {"N": len(table), "y": table.level})),
    "read_npy": lambda npy: ho.loo(npy),
    "read_text": lambda text: ho.loo(text),
    "read_parquet": lambda parquet: ho.loo(parquet),
    "read_frame": lambda frame: ho.loo(frame),
    "read_xlsx": lambda xlsx: fit("z ~ x", xlsx),
    "save": lambda hump: hump.save("hump.fit"),
    "load": lambda stored: ho.load(stored),
    "save_load/groups": lambda mixed: ho.load(saved("mixed.fit", mixed.save)).group_effects(),
    "json": lambda ranking: ho.load(saved("ranking.json", ranking.to_json)),
    "exports": lambda ranking: (ranking.to_markdown(), ranking.criteria.to_latex()),
    "report": lambda ranking: ranking.to_html(),
    "plot_effects": lambda hump: ho.plot.effects(hump, "x", by="plot"),
    "plot_effects/levels": lambda levels: ho.plot.effects(levels, "level"),
    "plot_reliability": lambda predicted, patients: ho.plot.reliability(predicted, x=patients.x),
    "command": lambda csv, test: command(
        f"fit {csv} 'y ~ x' 'y ~ poly(x, 2)' --family poisson --contrast x --test {test} "
        "--save fits --report report.html"
    ),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def run_here(case, n, cap):
    """Print START, run the case, and print its CPU seconds and the memory that it added."""

    def arguments_of(function):
        return [made(name) for name in inspect.signature(function).parameters]

    @cache
    def made(name):
        return n if name == "n" else INPUTS[name](*arguments_of(INPUTS[name]))

    def limit_cpu():
        _, most = resource.getrlimit(resource.RLIMIT_CPU)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + cap + 1, most))

    limit_cpu()
    arguments = arguments_of(case)
    limit_cpu()
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    print("START", flush=True)
    cpu, memory = time.process_time(), megabytes("VmRSS")
    case(*arguments)
    for figure in plt.get_fignums():
        plt.figure(figure).canvas.draw()
    print("\nRESULT", json.dumps([time.process_time() - cpu, megabytes("VmHWM") - memory]))


def run_on_terminal(case, n, cap):
    """Return CPU seconds, megabytes and the longest silence. The first two are NaN if it failed."""
    with tempfile.TemporaryDirectory() as folder:
        child, terminal = pty.fork()
        if child == 0:
            try:
                os.chdir(folder)
                run_here(case, n, cap)
            except BaseException:
                traceback.print_exc()
            sys.stdout.flush()
            os._exit(0)
        output, last, times = "", "", []
        with suppress(OSError):  # Reading fails once the child has gone.
            while written := os.read(terminal, 1 << 16):
                text = re.sub(r"\x1b\[[?\d;]*\w", "", written.decode(errors="replace"))
                output += text
                if text.strip() and text != last:
                    last, times = text, [*([] if "START" in text else times), time.monotonic()]
        os.waitpid(child, 0)
        os.close(terminal)
    silence = max(np.diff([*times, time.monotonic()]), default=np.nan)
    if result := re.search(r"RESULT (.*)", output):
        return *json.loads(result[1]), silence
    if "Traceback" in output:
        print(output.strip().splitlines()[-1], file=sys.stderr)
    return np.nan, np.nan, silence


def load_everything():
    plt.switch_backend("agg")
    for name in ho.__all__:
        getattr(ho, name)
    large = fit("y ~ x", table_of(2000), "poisson")
    ho.loo(large, engine="numba").to_html(include=[ho.predictions(large, engine="numba")])


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", nargs="*", default=["*"])
    parser.add_argument("--times", default="1,10")
    parser.add_argument("--cap", type=int, default=120)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    load_everything()
    print(f"{'case':24} {'CPU seconds':>20} growth {'MB':>16} growth  silent seconds", flush=True)
    for name, case in CASES.items():
        if any(fnmatch(name, pattern) for pattern in given.cases):
            runs = [run_on_terminal(case, int(n), given.cap) for n in given.times.split(",")]
            cpu, memory, silence = np.array(runs).T
            print(
                f"{name:24} {', '.join(f'{one:.2f}' for one in cpu):>20} {cpu[-1] / cpu[0]:6.1f}",
                f"{', '.join(f'{one:.0f}' for one in memory):>16} {memory[-1] / memory[0]:6.1f}",
                f" {max(silence):.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
