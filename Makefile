# Each target first makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-samplers lint docs clean

demo: $(VENV)/.core
	$(BIN)/heldout fit examples/hump.csv "y ~ 1" "y ~ x" "y ~ x + I(x^2)" "y ~ x + I(x^2) + I(x^3)" \
		--family poisson --seed 1 --verbose --plot demo.png --report demo.html

# The workers take the cores, so each keeps its linear algebra to one thread.
test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Real PyMC, Bambi and NumPyro fits, and the readers against the ArviZ that comes with them.
test-samplers: $(VENV)/.test-samplers
	$(BIN)/pytest tests/models/adapters tests/sources/test_objects.py --ignore tests/models/adapters/stan $(ARGS)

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

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
