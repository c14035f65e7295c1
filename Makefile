# Each target installs what it needs, outside the checkout. Only Rust, Python and make are assumed.

PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mds-streaming
export CARGO_TARGET_DIR ?= $(CACHE)/target

DEV := $(CACHE)/dev
# Compiling torch afresh in each process would double the tests' time.
export PYTHONPYCACHEPREFIX := $(CACHE)/pycache
unexport PYTHONDONTWRITEBYTECODE

SERVERS := $(CACHE)/servers
# Packages that the tests run, but that can't be installed beside upstream 0.13.0.
export MDS_TEST_PACKAGES := $(CACHE)/packages
OLD_UPSTREAMS := $(addprefix $(MDS_TEST_PACKAGES)/streaming-,0.1.2 0.4.1 0.7.6)
EMBEDDER := $(MDS_TEST_PACKAGES)/hub/has-embedder
export PYO3_PYTHON := $(DEV)/bin/python

RELEASE_TOOLS := $(CACHE)/release-tools
ARCHITECTURES ?= x86_64 aarch64
# qemu, and a Python for it to run.
ARM := $(CACHE)/arm

RELEASED := fef593cdd96258a8a4a4897388b73a756ed09fc0

# The Rust tests, the linters and the tests' wheel share one build of the dependencies.
TESTED := --locked --profile tested

# Left alone, the checker builds the dependencies afresh for each crate and each version of it.
SEMVER = CARGO_BUILD_BUILD_DIR=$(CACHE)/semver/build CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0 \
	$< semver-checks --baseline-rev $(RELEASED) --release-type minor --default-features

# uv takes a fifth of pip's time for torch.
INSTALL := $(DEV)/bin/uv pip install --quiet --system-certs --python $(DEV)

# An environment is installed again when its list of packages changes, whichever clone asks.
DEV_READY := $(DEV)/ready-$(firstword $(shell cksum requirements-dev.txt))

.PHONY: demo test lint test-rust test-python test-clouds test-dependencies test-semver conformance soak fuzz \
	language-model release wheels test-arm check-macos bench develop develop-quickly format

demo:
	test -x $(CACHE)/demo/bin/pip || $(PYTHON) -m venv $(CACHE)/demo
	@echo "Building. The first time, this takes a few minutes."
	PYO3_PYTHON=$(CACHE)/demo/bin/python $(CACHE)/demo/bin/pip install --quiet .
	$(CACHE)/demo/bin/python examples/demo.py

# Installing is mostly waiting, so Rust builds meanwhile.
test:
	$(MAKE) -j 2 $(DEV_READY) test-rust
	$(MAKE) lint test-python conformance

# The tests are built with `arrow`, so `cargo check` covers the code that stands in for it.
lint: $(DEV_READY)
	cargo fmt --all --check
	cd examples/language-model && cargo fmt --check
	cargo clippy $(TESTED) --workspace --all-targets --all-features -- -D warnings
	cargo check $(TESTED) -p mds-cli -p mds-reader --no-default-features --features mds-reader/in-place
	RUSTDOCFLAGS=-Dwarnings cargo doc $(TESTED) --workspace --all-features --no-deps --lib
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/ruff check .
	$(DEV)/bin/mypy --cache-dir $(CACHE)/mypy

# mds-python has no Rust tests, but with it the features are the wheel's.
# Cargo would warn that it can't reach make's job server.
test-rust:
	MAKEFLAGS= cargo test $(TESTED) --no-fail-fast --workspace --exclude mds-benches
	$(CARGO_TARGET_DIR)/tested/examples/train

test-python: develop-quickly $(OLD_UPSTREAMS) $(addprefix $(MDS_TEST_PACKAGES)/,composer hub trl) $(EMBEDDER)
	$(DEV)/bin/pytest -q -n 2 -m "not clouds" $(ARGS)

conformance: develop-quickly
	$(DEV)/bin/python conformance/suite/run.py --cache $(CACHE)/upstream $(ARGS)

# Needs micromamba and npm.
test-clouds: develop-quickly $(SERVERS)/conda/bin/minio $(SERVERS)/node_modules/.bin/azurite-blob
	PATH="$(SERVERS)/conda/bin:$(SERVERS)/node_modules/.bin:$$PATH" $(DEV)/bin/pytest -q -m clouds $(ARGS)

# Needs micromamba.
test-dependencies: $(CACHE)/checkers/bin/cargo-deny
	$(CACHE)/checkers/bin/cargo-deny --locked check licenses sources
	$(CACHE)/checkers/bin/cargo-machete

# Needs the git history. `tokenize` adds nothing to the release's interface, and without its lock
# file, the release no longer builds with it.
test-semver: $(CACHE)/semver/bin/cargo-semver-checks
	$(SEMVER) -p mds-format -p mds-store
	$(SEMVER) -p mds-writer --features arrow,convert
	$(SEMVER) -p mds-reader --features cuda

soak: develop-quickly
	$(DEV)/bin/python pybind/tests/soak.py $(or $(ARGS),200)

fuzz:
	fuzz/run $(CACHE)/fuzz $(or $(ARGS),600)

# Its own workspace has candle, which takes minutes to build.
language-model:
	cd examples/language-model && cargo clippy --locked -- -D warnings && cargo run --locked -- ../../docs

# Needs micromamba and rustup.
release: wheels test-arm check-macos
	PYTHON=$(PYTHON) .ci/try-installs

wheels: $(RELEASE_TOOLS)/ready
	PATH="$(RELEASE_TOOLS)/bin:$$PATH" .ci/wheels $(ARCHITECTURES)

test-arm: $(ARM)/ready $(MDS_TEST_PACKAGES)/hub
	PATH="$(DEV)/bin:$$PATH" .ci/test-arm $(ARM) dist/*aarch64.whl $(ARGS)

# zig stands in for Apple's C compiler. Nothing is linked or run.
check-macos: $(RELEASE_TOOLS)/ready $(DEV_READY)
	.ci/need-target aarch64-apple-darwin
	PATH="$(RELEASE_TOOLS)/bin:$$PATH" cargo-zigbuild check --locked --target aarch64-apple-darwin \
		--workspace --exclude mds-benches --exclude mds-fuzz --all-features

bench: develop $(addprefix $(MDS_TEST_PACKAGES)/,hub peers trl)
	cargo build --locked --release -p mds-benches
	$(DEV)/bin/python benches/run.py --cache $(CACHE) --bin $(CARGO_TARGET_DIR)/release $(ARGS)

develop: $(DEV_READY)
	VIRTUAL_ENV=$(DEV) $(DEV)/bin/maturin develop --quiet --release --locked

develop-quickly: $(DEV_READY)
	VIRTUAL_ENV=$(DEV) $(DEV)/bin/maturin develop --quiet $(TESTED)

format: $(DEV_READY)
	cargo fmt --all
	$(DEV)/bin/ruff format .
	$(DEV)/bin/ruff check --fix .

$(DEV_READY):
	test -x $(DEV)/bin/pip || $(PYTHON) -m venv $(DEV)
	$(DEV)/bin/pip install --quiet uv==0.13.15
	$(INSTALL) -r requirements-dev.txt
	rm -f $(DEV)/ready-*
	touch $@

$(RELEASE_TOOLS)/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet auditwheel==6.8.2 cargo-zigbuild==0.24.1 maturin==1.16.0 ziglang==0.15.2
	touch $@

$(ARM)/ready:
	micromamba create --quiet --yes --prefix $(ARM)/qemu --override-channels -c conda-forge \
		qemu-execve-aarch64=10.2.2
	micromamba create --quiet --yes --prefix $(ARM)/python --override-channels -c conda-forge \
		--platform linux-aarch64 python=3.11 libstdcxx sysroot_linux-aarch64=2.28
	touch $@

$(CACHE)/checkers/bin/cargo-deny:
	micromamba create --quiet --yes --prefix $(CACHE)/checkers --override-channels -c conda-forge \
		cargo-deny=0.19.0 cargo-machete=0.9.1

# Unoptimised, it builds far sooner. Its own profile optimises dependencies even with --debug.
$(CACHE)/semver/bin/cargo-semver-checks:
	env -u CARGO_TARGET_DIR cargo install --quiet --locked --debug --config profile.dev.debug=false \
		--config 'profile.dev.package."*".opt-level=0' --config profile.dev.incremental=false \
		--root $(CACHE)/semver cargo-semver-checks@0.51.0

$(SERVERS)/conda/bin/minio:
	micromamba create --quiet --yes --prefix $(SERVERS)/conda --override-channels -c conda-forge \
		minio-server rclone

$(SERVERS)/node_modules/.bin/azurite-blob:
	npm install --prefix $(SERVERS) --no-audit --no-fund --no-update-notifier --loglevel error \
		azurite@3.35.0

$(MDS_TEST_PACKAGES)/streaming-%: | $(DEV_READY)
	$(INSTALL) --no-deps --target $@.partial mosaicml-streaming==$*
	mv $@.partial $@

# Composer asks for an older torch than upstream's, but runs on either.
$(MDS_TEST_PACKAGES)/composer: | $(DEV_READY)
	$(INSTALL) --target $@.partial coolname==2.2.0 importlib-metadata==8.9.0 mosaicml-cli==0.7.5 \
		psutil py-cpuinfo tabulate==0.9.0
	$(INSTALL) --no-deps --target $@.partial lightning-utilities mosaicml==0.32.1 pytorch-ranger \
		torch-optimizer==0.3.0 torchmetrics==1.7.4
	mv $@.partial $@

# With `datasets` at hand, transformers would import it in every test.
$(MDS_TEST_PACKAGES)/trl: | $(DEV_READY)
	$(INSTALL) --no-deps --target $@.partial anyio==4.16.0 datasets==5.0.1 dill==0.4.1 h11==0.16.0 \
		httpcore==1.0.9 httpx==0.29.0 multiprocess==0.70.19 trl==1.20.0
	mv $@.partial $@

$(MDS_TEST_PACKAGES)/peers: benches/requirements-peers.txt | $(DEV_READY)
	rm -rf $@
	$(INSTALL) --no-deps --target $@.partial -r $<
	mv $@.partial $@

# Two tokenizers from the Hugging Face Hub, fetched here so that the tests can stay on loopback.
$(MDS_TEST_PACKAGES)/hub: | $(DEV_READY)
	for model in openai-community/gpt2 google-bert/bert-base-uncased; do \
		HF_HUB_DISABLE_TELEMETRY=1 $(DEV)/bin/hf download --quiet --cache-dir $@.partial \
			$$model tokenizer.json || exit; \
	done
	mv $@.partial $@

# The model of the docs' recipe for embeddings.
$(EMBEDDER): | $(MDS_TEST_PACKAGES)/hub
	HF_HUB_DISABLE_TELEMETRY=1 $(DEV)/bin/hf download --quiet --cache-dir $(@D) \
		sentence-transformers/all-MiniLM-L6-v2 config.json model.safetensors tokenizer.json tokenizer_config.json
	touch $@
