PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
RUNNABLE := .venv/.runnable

.PHONY: demo test compile lint format generate screenshots lock fuzz benchmark soak e2e

demo: $(RUNNABLE)
	$(BIN)/python -m compileall -q agent collectors
	$(BIN)/railwatch demo

test: lint compile
	$(BIN)/pytest -n auto --dist loadfile $(PYTEST_FLAGS)

# Where PYTHONDONTWRITEBYTECODE is set, each process would compile the source again.
compile: $(READY)
	$(BIN)/python -m compileall -q agent collectors benchmarks tools tests/support

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(READY)
	for generator in reference alerts dashboards; do $(BIN)/python -m tools.$$generator || exit; done

screenshots: $(READY)
	$(BIN)/python -m tools.screenshots

# Keeps each pin that still fits pyproject.toml. For newer versions: make lock LOCK=--upgrade
# It needs no $(READY), which cannot be installed while the two files disagree.
lock:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --annotation-style line \
		--custom-compile-command 'make lock' --output-file requirements.lock $(LOCK) pyproject.toml

# For example: make fuzz FUZZ='--seconds 60 sysfs kernel_log.saved'
fuzz: $(READY)
	$(BIN)/python -c 'import atheris' 2>/dev/null || $(BIN)/pip install --quiet --disable-pip-version-check atheris
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ)

# The image and the chart under a real kubelet, in QEMU. It needs root, and what .ci/run installs.
e2e: compile
	tests/e2e/install
	tests/e2e/build-images
	tests/e2e/run $(PYTEST_FLAGS)

benchmark: compile
	$(BIN)/python -m benchmarks.cost all
	PYTHONPATH=tests $(BIN)/python -m benchmarks.prometheus

# For example: make soak SOAK='--seed 1 -- --compat=dcgm-exporter'
soak: compile
	$(BIN)/python -m benchmarks.soak $(SOAK)

# Without the tools for development, which the demo does not need.
$(RUNNABLE): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable .
	touch $@

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable '.[dev]'
	@# mypy cannot read setuptools' package-dir mapping, so it is given the installed layout.
	mkdir -p .venv/typecheck/railwatch
	touch .venv/typecheck/railwatch/__init__.py
	for package in agent collectors; do ln -sfn ../../../$$package .venv/typecheck/railwatch/$$package; done
	touch $@ $(RUNNABLE)
