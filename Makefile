PYTHON ?= python3
BIN := .venv/bin
HERMES_VERSION := 0.19.0

.PHONY: run setup install uninstall test lint soak bench hermes deb clean

run: setup
	exec $(BIN)/hermesd-tmp serve

setup: .venv/installed

install: setup
	$(BIN)/hermesd-tmp install $(ARGS)

uninstall: setup
	$(BIN)/hermesd-tmp uninstall

test: lint
	$(BIN)/pytest $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

soak: .venv/dev-installed
	SOAK=1 $(BIN)/pytest --timeout=3600 tests/faults tests/test_generated_trees.py $(ARGS)

bench: setup
	$(BIN)/python tests/bench/bench.py $(ARGS)

# The real Hermes, in a venv of its own, for tests/system. Its extra brings the MCP client 1.26.
hermes: .venv-hermes/bin/mcp

deb:
	packaging/build-deb dist

clean:
	rm -rf .venv .venv-hermes dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

.venv-hermes/bin/mcp:
	$(PYTHON) -m venv .venv-hermes
	.venv-hermes/bin/pip install --quiet 'hermes-agent[mcp]==$(HERMES_VERSION)'
