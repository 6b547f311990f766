PYTHON ?= python$(shell cat .python-version)
PORT ?= 3000
SEED ?= 0
BIN := .venv/bin
WORKSPACE := $(or $(REWARDGUARD_HOME),rewardguard-demo)
export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.tools/bin

.PHONY: install demo demo-llm ui cluster test test-heavy test-all lint schemas pins bench scorecard

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q rewardguard_core rewardguard_dagster
	touch $@

demo: install
	@$(BIN)/rewardguard demo "$(WORKSPACE)"

demo-llm: .venv/trainers
	@$(BIN)/rewardguard demo --llm --seed $(SEED)

ui: install
	@test -f "$(WORKSPACE)/policy/inventory.json" || $(BIN)/rewardguard demo "$(WORKSPACE)"
	exec $(BIN)/rewardguard ui "$(WORKSPACE)" --port $(PORT)

test: install
	$(BIN)/pytest -q -n 2 -m "not heavy"

.venv/trainers: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[sb3,trl,cluster,browser]'
	touch $@

.tools/bin/cosign .tools/bin/postgres .tools/bin/redis-server:
	micromamba create -q -y -p "$(CURDIR)/.tools" -c conda-forge cosign postgresql redis-server

cluster: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster]'
	command -v redis-server >/dev/null || $(MAKE) .tools/bin/redis-server
	@test -f "$(WORKSPACE)/policy/inventory.json" || $(BIN)/rewardguard demo "$(WORKSPACE)"
	exec $(BIN)/python -m rewardguard_dagster.cluster "$(WORKSPACE)" --port $(PORT)

test-heavy: .venv/trainers .tools/bin/cosign
	command -v chromium >/dev/null || { apt-get update -q && apt-get install -q -y chromium; }
	$(BIN)/pytest -q -n 2 -m heavy

test-all: test test-heavy

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

schemas: install
	$(BIN)/python -m rewardguard_core.owner.publishing policy

pins: .venv/trainers
	head -1 constraints.txt > .venv/pins
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' >> .venv/pins
	mv .venv/pins constraints.txt

bench: .venv/trainers
	$(BIN)/python -m bench.speed

scorecard: install
	$(BIN)/python -m bench.detection .tools/trials
	$(BIN)/python -m bench.detection.curves
