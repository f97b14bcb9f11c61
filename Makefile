PYTHON ?= python3
STUDY ?= quickstart
export STUDY

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
EXTRAS := import sys; from studyseal.running import extras_to_install; print(*extras_to_install(sys.argv[1]))
CHECK_vllm := $(BIN)/python -m studyseal.adapters.engine.vllm_needs
FOR_LINT := .venv/dev.done .venv/litellm.done .venv/ray.done
FOR_TESTS := $(FOR_LINT) .venv/notebook.done
WORKERS ?= 3
MARKS := not alone
RAY_TESTS := tests/harness/runner/ray

.PHONY: study test check test-packages test-downloads test-agents test-readers quick-tests ray-tests lint bench litellm notebook ray vllm lock

study: .venv/base.done
	@if grep -qs litellm -- "$$STUDY"; then $(MAKE) --no-print-directory litellm; fi
	@extras=$$($(BIN)/python -c '$(EXTRAS)' "$$STUDY") && for each in $$extras; do $(MAKE) --no-print-directory $$each; done
	@exec $(BIN)/studyseal run "$$STUDY"

litellm notebook ray vllm: %: .venv/%.done

# Compiling all that is installed would take longer than installing it. The tests compile what they import.
test check test-packages: INSTALL += --no-compile

# Ray's tests mostly wait, so they run beside the others. An engine with several threads needs all the cores.
test: .venv/base.done
	@$(MAKE) --no-print-directory --jobs test-packages test-downloads
	@$(MAKE) --no-print-directory --jobs lint quick-tests ray-tests
	$(BIN)/pytest -m alone --ignore $(RAY_TESTS)

check: $(FOR_TESTS)
	@$(MAKE) --no-print-directory --jobs lint quick-tests MARKS='not (alone or engine or slow)'

# One pip at a time, since the files of pins overlap.
test-packages:
	@$(MAKE) --silent --jobs=1 $(FOR_TESTS) INSTALL="$(INSTALL)"

# The engine, its model, the sandbox's tools and two agents, while pip leaves a core idle. The tests report any that
# is missing.
test-downloads:
	-@PYTHONDONTWRITEBYTECODE= $(BIN)/studyseal prepare studies/quickstart.yaml
	-@PYTHONDONTWRITEBYTECODE= $(BIN)/python -m tests.programs

# `make test` runs only two of the real agent programs, and admits only some of the realistic scenarios.
test-agents: .venv/dev.done
	ALL_AGENTS=1 $(BIN)/pytest tests/harness/kinds/agent --numprocesses $(WORKERS) --dist worksteal

# Gives what `export` and `publish` write to each format's own reader. Needs uv, and Python 3.12 or later for Harbor.
test-readers: .venv/dev.done build/inspect/done build/citations/done build/harbor/done
	READERS=build $(BIN)/pytest tests/harness/share/test_readers.py

build/citations/done build/harbor/done: build/%/done: requirements/%.txt
	uv venv --quiet --clear --python '>=3.12' build/$*
	uv pip install --quiet --python build/$* --no-deps --require-hashes -r $<
	@touch $@

# Many tests wait on a socket or a process, so one worker more than there are cores is quickest.
quick-tests: $(FOR_TESTS)
	$(BIN)/pytest -m '$(MARKS)' --numprocesses $(WORKERS) --dist worksteal

ray-tests: $(FOR_TESTS)
	$(BIN)/pytest -m alone --quiet -p no:cacheprovider $(RAY_TESTS)

lint: $(FOR_LINT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@# mypy and import-linter do not follow package-dir, so they get the wheel's shape as symlinks.
	@rm -rf build/typed && mkdir -p build/typed/studyseal
	@for part in adapters analysis harness studies harness/public/*; do ln -s ../../../$$part build/typed/studyseal/; done
	$(BIN)/mypy
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache --no-logo

# PARTS names some of them, such as PARTS="scale tables".
bench: .venv/base.done build/inspect/done
	@$(BIN)/python -m tests.benchmarks $(PARTS)

build/inspect/done: requirements/bench.txt
	@echo "Installing Inspect AI into build/inspect"
	@$(PYTHON) -m venv --clear build/inspect
	@build/inspect/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --require-hashes -r $<
	@touch $@

.venv/base.done: pyproject.toml requirements/base.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Studyseal needs Python 3.11 or later. Name one with PYTHON=python3.11.")'
	@echo "Installing Studyseal into .venv"
	@$(PYTHON) -m venv .venv
	@$(INSTALL) --require-hashes -r requirements/base.txt
	@$(INSTALL) --no-build-isolation --editable .
	@touch $@

.venv/%.done: requirements/%.txt .venv/base.done
	@$(CHECK_$*)
	@echo "Installing the $* packages into .venv"
	@$(INSTALL) --require-hashes -r $<
	@touch $@

# Needs uv. Everything is resolved together first, since the files are installed into one environment.
lock:
	mkdir -p build && cp requirements/vllm.txt build/all.txt
	$(LOCK) pyproject.toml --group build --group dev --all-extras -o build/all.txt
	$(LOCK) pyproject.toml --group build -c build/all.txt -o requirements/base.txt
	$(LOCK) pyproject.toml --group build --extra vllm -c build/all.txt -o requirements/vllm.txt
	$(LOCK) pyproject.toml --extra litellm -c build/all.txt -o requirements/litellm.txt
	$(LOCK) pyproject.toml --extra notebook -c build/all.txt -o requirements/notebook.txt
	$(LOCK) pyproject.toml --extra ray -c build/all.txt -o requirements/ray.txt
	$(LOCK) --group dev -c build/all.txt -o requirements/dev.txt
	$(LOCK) --group bench -o requirements/bench.txt
	$(LOCK) --group citations -o requirements/citations.txt
	$(LOCK) --group harbor -o requirements/harbor.txt
