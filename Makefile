PYTHON ?= python3
BIN := .venv/bin
HERMES_VERSION := 0.19.0
# The tests mostly wait for processes, so there are more workers than a small machine has cores.
JOBS ?= 4
QUICK := tests/test_layout.py tests/test_rules.py tests/pressure/test_policy.py tests/prune/test_races.py \
	tests/prune/test_undo.py tests/settings/test_config.py tests/settings/test_managed_scope.py tests/daemon/test_socket.py
SLOW := compatibility fitting forecast gain jobs leaks logs pausing shared_folders space unsaved_work warnings
ON_NEWEST := $(filter-out tests/system/% tests/faults/% $(addprefix %/test_,$(SLOW:=.py)), \
	$(wildcard tests/test_*.py tests/*/test_*.py)) tests/pressure/test_pausing.py::test_no_signal_reaches_the_next_owner_of_a_pid

.PHONY: run setup install uninstall quick test lint soak bench hermes deb sources newest clean

run: setup
	exec $(BIN)/hermesd-tmp serve

setup: .venv/installed

install: setup
	$(BIN)/hermesd-tmp install $(ARGS)

uninstall: setup
	$(BIN)/hermesd-tmp uninstall

quick: lint
	SEEDS=30 $(BIN)/pytest --quiet --numprocesses=$(JOBS) $(QUICK) $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses=$(JOBS) -m "not soak" $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

soak: .venv/dev-installed
	$(BIN)/pytest --numprocesses=$(JOBS) -m soak $(ARGS)
	SOAK=1 $(BIN)/pytest --timeout=3600 tests/faults tests/prune/test_generated_trees.py tests/test_compatibility.py $(ARGS)

bench: setup
	$(BIN)/python tests/bench/bench.py $(ARGS)

# The real Hermes, in a venv of its own, for tests/system. Its extra brings the MCP client 1.26.
hermes: .venv-hermes/bin/mcp

deb:
	packaging/build-deb dist

# What packaging/PKGBUILD builds from.
sources:
	PYTHON=$(PYTHON) packaging/sources

# All but the slowest tests, on the newest Python that conda-forge has.
newest: .venv-newest/installed
	.venv-newest/bin/python -m pytest --numprocesses=$(JOBS) $(ON_NEWEST) $(ARGS)

clean:
	rm -rf .venv .venv-hermes .venv-newest dist packaging/*.tar.gz

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

.venv-newest/installed: pyproject.toml
	rm -rf .venv-newest
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv-newest" --override-channels --channel conda-forge python pip
	.venv-newest/bin/python -m pip install --quiet --root-user-action=ignore --editable '.[dev]'
	touch $@

.venv-hermes/bin/mcp:
	$(PYTHON) -m venv .venv-hermes
	.venv-hermes/bin/pip install --quiet 'hermes-agent[mcp]==$(HERMES_VERSION)'
