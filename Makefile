# Each target installs what it needs, outside the checkout. Only Rust, Python and make are assumed.

PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mds-streaming
export CARGO_TARGET_DIR ?= $(CACHE)/target

DEV := $(CACHE)/dev
export PYO3_PYTHON := $(DEV)/bin/python

# An environment is installed again when its list of packages changes, whichever clone asks.
DEV_READY := $(DEV)/ready-$(firstword $(shell cksum requirements-dev.txt))

.PHONY: demo test lint test-rust test-python bench develop format

demo:
	test -x $(CACHE)/demo/bin/pip || $(PYTHON) -m venv $(CACHE)/demo
	@echo "Building. The first time, this takes a few minutes."
	PYO3_PYTHON=$(CACHE)/demo/bin/python $(CACHE)/demo/bin/pip install --quiet .
	$(CACHE)/demo/bin/python examples/demo.py

test: lint test-rust test-python

lint: $(DEV_READY)
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/ruff check .
	$(DEV)/bin/mypy --cache-dir $(CACHE)/mypy

test-rust:
	cargo test --locked --workspace --exclude mds-python --all-features

test-python: develop
	$(DEV)/bin/pytest -q $(ARGS)

bench: develop
	cargo build --locked --release -p mds-cli -p mds-benches
	$(DEV)/bin/python benches/run.py --cache $(CACHE) --bin $(CARGO_TARGET_DIR)/release $(ARGS)

develop: $(DEV_READY)
	VIRTUAL_ENV=$(DEV) $(DEV)/bin/maturin develop --quiet --release --locked

format: $(DEV_READY)
	cargo fmt --all
	$(DEV)/bin/ruff format .
	$(DEV)/bin/ruff check --fix .

$(DEV_READY):
	test -x $(DEV)/bin/pip || $(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet -r requirements-dev.txt
	rm -f $(DEV)/ready-*
	touch $@
