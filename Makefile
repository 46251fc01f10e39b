PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
RESULTS ?= results
# Some container images set it, and then every job and test would compile lamina anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run cpu-size full-size test test-full test-gpu gpu-check lint bench lock

run: $(READY)  ## The default study; others with ARGS="my-study.yaml"
	$(BIN)/lamina run $(ARGS)

cpu-size: $(READY)  ## The papers' studies at a size for two CPU cores, and their verdicts in docs/results.md; hours
	$(BIN)/lamina run cpu-size --results $(RESULTS) $(ARGS)
	$(BIN)/python docs/make_results.py $(RESULTS)

full-size: $(READY)  ## All of the papers' studies, for a cluster: ARGS="--profile slurm"
	$(BIN)/lamina run full-size $(ARGS)

test: $(READY)  ## The quick tests, which download no model
	$(BIN)/pytest -n 2 -m "not slow" $(ARGS)

test-full: $(READY)  ## The slower tests: real models and data, the wheel, Slurm, a browser
	$(BIN)/pytest -n 2 -m slow -rs $(ARGS)

test-gpu: $(READY)  ## The tests that need a CUDA device
	$(BIN)/pytest -m "not slow" -k "gpu or cuda" -rs $(ARGS)

gpu-check: test-gpu  ## Those tests, and the GPU figures for docs/performance.md; at toy size without a GPU
	$(BIN)/python -m benchmarks gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/lint-imports

bench: $(READY)  ## All benchmarks, or some with ARGS=NAME
	$(BIN)/python -m benchmarks $(ARGS)

lock:  ## Needs uv. Keeps the present pins where pyproject.toml allows; ARGS=--upgrade moves them
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --quiet --output-file requirements.lock $(ARGS)

$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lamina needs Python 3.11 or newer: try make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
