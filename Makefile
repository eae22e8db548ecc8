# Each target first makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

R_ENV ?= .venv-r
WITH_R := RETICULATE_PYTHON=$(abspath $(BIN))/python R_MAKEVARS_USER=$(abspath $(R_ENV))/Makevars \
	micromamba run --prefix $(abspath $(R_ENV))

.PHONY: demo test test-samplers test-r test-brms studies lint docs clean

demo: $(VENV)/.core
	$(BIN)/heldout fit examples/hump.csv "y ~ 1" "y ~ x" "y ~ x + I(x^2)" "y ~ x + I(x^2) + I(x^3)" \
		--family poisson --seed 1 --verbose --plot demo.png --report demo.html

# The workers take the cores, so each keeps its linear algebra to one thread.
test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Real PyMC, Bambi and NumPyro fits, and the readers against the ArviZ that comes with them.
test-samplers: $(VENV)/.test-samplers
	$(BIN)/pytest tests/models/adapters tests/sources/test_objects.py --ignore tests/models/adapters/stan \
		tests/test_docs.py::test_examples_with_other_samplers $(ARGS)

# R CMD check, with the package's tests and examples, and then the manual's. A warning fails it.
test-r: $(VENV)/.test $(R_ENV)/Makevars
	mkdir -p dist && cd dist && export HELDOUT_SKIP_VIGNETTE=1 && $(WITH_R) R CMD build ../r && \
		$(WITH_R) R CMD check --no-manual heldout_*.tar.gz
	! grep WARNING dist/heldout.Rcheck/00check.log
	R_LIBS=$(abspath dist/heldout.Rcheck) $(WITH_R) $(BIN)/pytest tests/test_docs.py::test_examples_in_r

# R CMD check, with the vignette and a dozen more brms models to compile. The fits are kept.
test-brms: $(VENV)/.test $(R_ENV)/Makevars
	mkdir -p dist/fits && cd dist && export HELDOUT_BRMS_FITS=$$PWD/fits && $(WITH_R) R CMD build ../r && \
		$(WITH_R) R CMD check --no-manual --no-vignettes heldout_*.tar.gz

# The long simulations behind docs/accuracy.md. The tests check the same claims on a few seeded cases.
STUDIES := verdicts winners_optimism modes effects stan_joint stan_kinds calibration pit_level validation \
	search_study dependence buffers imputation surveys survey_calibration
studies: $(VENV)/.test
	for study in $(STUDIES); do echo "== $$study" && $(BIN)/python benchmarks/$$study.py || exit; done
	$(BIN)/python benchmarks/sparse_sampler.py calibration --sets 600
	$(BIN)/python benchmarks/evidence.py calibration

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

clean:
	rm -rf .venv* dist site demo.png demo.html

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(R_ENV)/Makevars:
	micromamba create --yes --quiet --prefix $(abspath $(R_ENV)) --channel conda-forge \
		r-base r-reticulate r-brms r-rstanarm r-testthat r-rmarkdown pandoc r-bh r-rcppeigen tbb-devel
	echo 'CXX17FLAGS += -DTBB_INTERFACE_NEW -O1 -w' >$@

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
