# Everything is built with the tools in environment.yml, which are installed into .env/ on first use.

ENV := $(CURDIR)/.env
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
JOBS ?= $(shell nproc)
SECONDS ?= 600
PREFIX ?= $(CURDIR)/build/install
# The wheel is for this interpreter and, from 3.12 on, for all later ones.
PYTHON := $(shell command -v python3 || echo $(ENV)/bin/python)
SOURCES = $(shell git ls-files '*.cc' '*.h' '*.cuh')

export CONDA_PREFIX := $(ENV)
export PATH := $(ENV)/bin:$(PATH)
# Lets ccache serve a second checkout.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_NOHASHDIR := 1

.PHONY: all demo test test-threads test-sanitize fuzz test-differential test-export test-wheel lint format install wheel tools benchmark clean

all: build/build.ninja
	cmake --build build --parallel $(JOBS) --target stoker_cli

demo: all
	cmake --build build --parallel $(JOBS) --target digits_demo
	@build/bin/digits_demo examples/digits

test: build/build.ninja
	cmake --build build --parallel $(JOBS)
	ctest --test-dir build --parallel $(JOBS) --output-on-failure

# The runtime's tests under ThreadSanitizer, in a build of their own.
test-threads: $(ENV)/.ready
	cmake --preset threads
	cmake --build build-threads --parallel $(JOBS) --target runtime_test
	build-threads/bin/runtime_test

# The C++ tests and the command's under AddressSanitizer and UndefinedBehaviorSanitizer, in a build of their own.
test-sanitize: build-sanitize/build.ninja
	cmake --build build-sanitize --parallel $(JOBS)
	ASAN_OPTIONS=allocator_may_return_null=1 ctest --test-dir build-sanitize --parallel $(JOBS) --output-on-failure --exclude-regex '^(Python|Examples)$$'

# libFuzzer on each reader. A finding is left in build-sanitize/fuzz. For one of them: make fuzz-npy SECONDS=60
fuzz: $(addprefix fuzz-,checkpoint graph_def npy stoker_file tflite)

fuzz-%: build-sanitize/build.ninja
	cmake --build build-sanitize --parallel $(JOBS) --target fuzz_$*
	python -B tests/fuzz/seeds.py build-sanitize/fuzz
	cd build-sanitize/fuzz && ../bin/fuzz_$* $* -max_total_time=$(SECONDS) -timeout=60 -rss_limit_mb=4096 -artifact_prefix=$*-

# Random graphs against TensorFlow. For a long run: make test-differential ARGS="--count 5000"
test-differential: all .peers/.ready
	.peers/bin/python -B tests/differential/run.py build/bin/stoker $(ARGS)

# Exported files under LiteRT.
test-export: all .peers/.ready
	.peers/bin/python -B -m unittest discover --start-directory tests/export

# The Python tests on the installed wheel, beside TensorFlow and on Ray.
test-wheel: .peers/.ready
	$(MAKE) wheel PYTHON=.peers/bin/python
	.peers/bin/pip install --quiet --force-reinstall --no-deps build-wheel/dist/*.whl
	.peers/bin/pip install --quiet --requirement benchmarks/requirements.txt "$$(ls build-wheel/dist/*.whl)[ray]"
	STOKER=$(CURDIR)/.peers/bin/stoker .peers/bin/python -B -m unittest discover --start-directory tests/python

lint: all
	@clang-format --dry-run --Werror $(SOURCES)
	ruff format --check
	ruff check
	mypy
	@printf '%s\n' $(filter %.cc,$(SOURCES)) | xargs -P $(JOBS) -n 1 clang-tidy -p build --quiet

format: $(ENV)/.ready
	@clang-format -i $(SOURCES)
	ruff format

install: all
	cmake --install build --prefix $(PREFIX)

wheel: $(ENV)/.ready
	rm -rf build-wheel
	$(ENV)/bin/python -m pip --python $(PYTHON) wheel --quiet --no-deps --wheel-dir build-wheel/dist .
	@ls -lh build-wheel/dist/*.whl

tools: $(ENV)/.ready

# For example: make benchmark ARGS="--device cuda resnet50"
benchmark: all .peers/.ready
	.peers/bin/pip install --quiet --requirement benchmarks/requirements-peers.txt
	.peers/bin/python benchmarks/compare.py $(ARGS)

clean:
	rm -rf build build-sanitize build-threads build-wheel

build/build.ninja: $(ENV)/.ready CMakePresets.json
	cmake --preset release
	@touch $@

build-sanitize/build.ninja: $(ENV)/.ready CMakePresets.json
	cmake --preset sanitize
	@touch $@

$(ENV)/.ready: environment.yml
	@test -n "$(CONDA)" || { echo "Stoker gets its compiler and libraries from conda-forge, and needs micromamba, mamba or conda on the PATH for that. None was found." >&2; exit 1; }
	rm -rf $(ENV)
	$(CONDA) env create --yes --quiet --prefix $(ENV) --file environment.yml
	@touch $@

.peers/.ready: benchmarks/requirements.txt | $(ENV)/.ready
	python -m venv .peers
	.peers/bin/pip install --quiet --requirement $<
	@touch $@
