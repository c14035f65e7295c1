# Each target installs what it needs, outside the checkout. Only Rust, Python and make are assumed.

PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/mds-streaming
export CARGO_TARGET_DIR ?= $(CACHE)/target

DEV := $(CACHE)/dev
# Compiling torch afresh in each process would double the tests' time.
export PYTHONPYCACHEPREFIX := $(CACHE)/pycache
unexport PYTHONDONTWRITEBYTECODE

SERVERS := $(CACHE)/servers
CHROMIUM := $(if $(shell command -v chromium),,/usr/bin/chromium)
JAVA := $(if $(shell command -v java),,$(SERVERS)/java/bin/java)
# Packages that the tests run, but that can't be installed beside the others.
export MDS_TEST_PACKAGES := $(CACHE)/packages
OLD_UPSTREAMS := $(addprefix $(MDS_TEST_PACKAGES)/streaming-,0.1.2 0.4.1 0.7.6)
OLD_TRANSFORMERS := $(MDS_TEST_PACKAGES)/transformers-4.53
EMBEDDER := $(MDS_TEST_PACKAGES)/hub/has-embedder
LARGE_TOKENIZER := $(MDS_TEST_PACKAGES)/hub/has-large-tokenizer
export PYO3_PYTHON := $(DEV)/bin/python

RELEASE_TOOLS := $(CACHE)/release-tools
ARCHITECTURES ?= x86_64 aarch64
# qemu, and a Python for it to run.
ARM := $(CACHE)/arm

# The Rust tests, the linters and the tests' wheel share one build of the dependencies.
TESTED := --locked --profile tested

# uv takes a fifth of pip's time for torch.
INSTALL := $(DEV)/bin/uv pip install --quiet --system-certs --python $(DEV)

# An environment is installed again when its list of packages changes, whichever clone asks.
digest = $(firstword $(shell cat $(1) | cksum))
DEV_READY := $(DEV)/ready-$(call digest,requirements/tests.txt requirements/overrides.txt)
CLUSTERS_READY := $(DEV)/clusters-$(call digest,requirements/clusters.txt)
TRL := $(MDS_TEST_PACKAGES)/trl

# Most tests wait for servers and processes, so more of them than cores run at once.
PYTEST := $(DEV)/bin/pytest -q -n 4 --dist worksteal
SUITE := $(DEV)/bin/python conformance/suite/run.py --cache $(CACHE)/upstream

TEST_PHASES := lint-python test-rust test-python
INTEGRATION_PHASES := lint-rust conformance install-integrations test-third-parties conformance-spark \
	check-crates

.PHONY: demo test test-integrations ci build $(TEST_PHASES) $(INTEGRATION_PHASES) install build-rust \
	lint soak drawn-runs fuzz language-model release wheels test-arm check-macos bench develop \
	develop-quickly format

demo:
	test -x $(CACHE)/demo/bin/pip || $(PYTHON) -m venv $(CACHE)/demo
	@echo "Building. The first time, this takes a few minutes."
	PYO3_PYTHON=$(CACHE)/demo/bin/python $(CACHE)/demo/bin/pip install --quiet .
	$(CACHE)/demo/bin/python examples/demo.py

test:
	@.ci/phases build $(TEST_PHASES)

# Needs micromamba and npm, and Chromium or else Debian's apt.
test-integrations:
	@.ci/phases build $(INTEGRATION_PHASES)

ci:
	@.ci/phases build $(TEST_PHASES) $(INTEGRATION_PHASES)

# Installing is mostly waiting, so Rust builds meanwhile.
build:
	$(MAKE) -j 2 install build-rust
	$(MAKE) develop-quickly

install: $(DEV_READY) $(OLD_UPSTREAMS) $(EMBEDDER)

# mds-python has no Rust tests, but with it the features are the wheel's.
# Cargo would warn that it can't reach make's job server.
build-rust:
	MAKEFLAGS= cargo test $(TESTED) --workspace --exclude mds-benches --no-run

lint:
	$(MAKE) -j 2 lint-rust lint-python

lint-rust:
	cargo fmt --all --check
	cd examples/language-model && cargo fmt --check
	MAKEFLAGS= cargo clippy $(TESTED) --workspace --all-targets --all-features -- -D warnings

lint-python: $(DEV_READY)
	$(DEV)/bin/ruff format --check .
	$(DEV)/bin/ruff check .
	$(DEV)/bin/mypy --cache-dir $(CACHE)/mypy

test-rust:
	cargo test $(TESTED) --no-fail-fast --workspace --exclude mds-benches
	$(CARGO_TARGET_DIR)/tested/examples/train

test-python: install develop-quickly
	$(PYTEST) -m "not (integration or slow)" $(ARGS)

conformance: develop-quickly
	$(SUITE) $(ARGS)

install-integrations:
	$(MAKE) -j 3 install $(CLUSTERS_READY) $(TRL) $(OLD_TRANSFORMERS) $(MDS_TEST_PACKAGES)/composer \
		$(addprefix $(MDS_TEST_PACKAGES)/,jax llm-foundry megatron torchtitan) \
		$(SERVERS)/conda/bin/minio $(SERVERS)/node_modules/.bin/azurite-blob $(JAVA) $(CHROMIUM) \
		$(CACHE)/checkers/bin/cargo-deny

test-third-parties conformance-spark: export PATH := \
	$(SERVERS)/conda/bin:$(SERVERS)/node_modules/.bin:$(PATH):$(SERVERS)/java/bin

test-third-parties: install-integrations develop-quickly
	$(PYTEST) -m "integration or slow" $(ARGS)

conformance-spark: install-integrations develop-quickly
	$(SUITE) --spark $(ARGS)

# The tests are built with `arrow`, so `cargo check` covers the code that stands in for it.
check-crates: $(CACHE)/checkers/bin/cargo-deny
	RUSTDOCFLAGS=-Dwarnings cargo doc $(TESTED) --workspace --all-features --no-deps --lib
	cargo check $(TESTED) -p mds-cli -p mds-reader --no-default-features \
		--features mds-reader/in-place
	cargo check $(TESTED) -p mds-reader --no-default-features
	$(CACHE)/checkers/bin/cargo-deny --locked check licenses sources
	$(CACHE)/checkers/bin/cargo-machete

soak: develop-quickly
	$(DEV)/bin/python pybind/tests/soak.py $(or $(ARGS),200)

drawn-runs: develop-quickly
	$(DEV)/bin/python pybind/tests/drawn_runs.py $(or $(ARGS),3600)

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

bench: develop $(CLUSTERS_READY) $(LARGE_TOKENIZER) \
	$(addprefix $(MDS_TEST_PACKAGES)/,hub peers tokenizers-1.0 trl)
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
	$(INSTALL) -r requirements/tests.txt --override requirements/overrides.txt
	@# This compiles them once, where the tests' processes would all do so at the same time.
	$(DEV)/bin/python -c "import lightning, streaming, transformers.trainer"
	rm -f $(DEV)/ready-*
	touch $@

$(CLUSTERS_READY): | $(DEV_READY)
	$(INSTALL) -r requirements/clusters.txt
	rm -f $(DEV)/clusters-*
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

$(SERVERS)/java/bin/java:
	micromamba create --quiet --yes --prefix $(SERVERS)/java --override-channels -c conda-forge openjdk=17

/usr/bin/chromium: AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
/usr/bin/chromium:
	$(AS_ROOT) apt-get update --quiet=2
	$(AS_ROOT) apt-get install --quiet=2 --no-install-recommends chromium fonts-dejavu-core >/dev/null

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

# The tests import only its callbacks and its registry, which need no more than Composer does.
$(MDS_TEST_PACKAGES)/llm-foundry: | $(DEV_READY)
	$(INSTALL) --no-deps --target $@.partial llm-foundry==0.22.0
	mv $@.partial $@

# The oldest that `StreamingTrainer` supports.
$(OLD_TRANSFORMERS): | $(DEV_READY)
	$(INSTALL) --no-deps --target $@.partial huggingface-hub==0.36.2 tokenizers==0.21.4 transformers==4.53.0
	mv $@.partial $@

# With `datasets` at hand, transformers would import it in every test.
$(TRL): | $(DEV_READY)
	$(INSTALL) --no-deps --target $@.partial datasets==5.2.0 dill==0.4.1 multiprocess==0.70.19 trl==1.21.0
	mv $@.partial $@

$(MDS_TEST_PACKAGES)/jax $(MDS_TEST_PACKAGES)/torchtitan: $(MDS_TEST_PACKAGES)/%: requirements/%.txt | $(DEV_READY)
	rm -rf $@
	$(INSTALL) --no-deps --target $@.partial -r $<
	mv $@.partial $@

# Its wheels ask for Python 3.12, but what the tests use of them runs on 3.11 too.
$(MDS_TEST_PACKAGES)/megatron: requirements/megatron.txt | $(DEV_READY)
	rm -rf $@
	$(INSTALL) --no-deps --python-version 3.12 --target $@.partial -r $<
	mv $@.partial $@

$(MDS_TEST_PACKAGES)/peers: benches/requirements-peers.txt | $(DEV_READY)
	rm -rf $@
	$(INSTALL) --no-deps --target $@.partial -r $<
	mv $@.partial $@

# transformers needs an older one.
$(MDS_TEST_PACKAGES)/tokenizers-1.0: | $(DEV_READY)
	$(INSTALL) --no-deps --target $@.partial tokenizers==1.0.1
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

# A byte-level BPE of 128,000 tokens, for the benchmarks.
$(LARGE_TOKENIZER): | $(MDS_TEST_PACKAGES)/hub
	HF_HUB_DISABLE_TELEMETRY=1 $(DEV)/bin/hf download --quiet --cache-dir $(@D) \
		HuggingFaceTB/SmolLM3-3B tokenizer.json
	touch $@
