"""The R function, in real R: its values reach the command, and its results are R's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PRELUDE = """
source(system2("heldout", "--r-file", stdout = TRUE))
set.seed(1)
y <- rnorm(30)
mu <- rnorm(1000, mean(y), 1 / sqrt(30))
terms <- outer(mu, y, dnorm, log = TRUE)
same <- function(a, b) stopifnot(isTRUE(all.equal(a, b, check.attributes = FALSE)))
refused <- function(call, words) stopifnot(grepl(words, tryCatch(call, error = conditionMessage)))
"""
CASES = {
    "vectors": """
        options(OutDec = ",")
        r_eff <- seq(0.2, 1.234, length.out = 30)
        ours <- heldout_loo(terms, r_eff = r_eff, log_jacobian = y / 1e3, seed = 100000)
        theirs <- loo::loo(terms, r_eff = r_eff)
        same(ours$diagnostics$pareto_k, theirs$diagnostics$pareto_k)
        same((ours$pointwise[, 1] - theirs$pointwise[, 1]) * 1e3, y)
    """,
    "labels": """
        labels <- c("b, c", 'a "1"', "Total", "\\u00e9", "2")
        groups <- factor(rep(labels, 6))
        sums <- sapply(labels, function(label) rowSums(terms[, groups == label]))
        same(sort(heldout_loo(terms, by = groups, r_eff = 1)$pointwise[, 1]),
             sort(loo::loo(sums, r_eff = 1)$pointwise[, 1]))
    """,
    "findings": """
        terms[, 7] <- dnorm(12, mu, log = TRUE)
        found <- heldout_loo(terms, correct = FALSE, drop_nan = FALSE)$findings
        same(found$observations[[which(found$code == "high_k")]], 7)
        stopifnot(grepl("7", found$message[found$code == "high_k"]))
    """,
    "flags": """
        terms[, 1] <- NaN
        same(nrow(heldout_loo(terms, drop_nan = TRUE)$pointwise), 29)
        refused(heldout_loo(terms, 1), "Name each option")
        refused(heldout_loo(terms, seed = 1:2), "takes one value")
        refused(heldout_loo(terms, by = c(NA, 2:30)), "no NA")
    """,
}


@pytest.mark.parametrize("case", CASES)
def test_in_r(case, tmp_path):
    rscript = os.environ.get("RSCRIPT") or pytest.skip("RSCRIPT does not name an R with loo")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (script := tmp_path / "case.R").write_text(PRELUDE + CASES[case])
    run = subprocess.run([rscript, script], env=os.environ | {"PATH": path}, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
