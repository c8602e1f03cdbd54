PYTHON ?= python3
BIN := .venv/bin
MAKEFLAGS += --jobs=2

.PHONY: example test quick lint setup browser images

example: setup
	$(BIN)/python -m pipeline.inject --runner DirectRunner
	$(BIN)/cagbert train --shards out/example --output out/example-run --layers 2 --epochs 5 --overwrite
	$(BIN)/cagbert predict --run out/example-run --text 周末想去泰山

test: setup lint browser
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

quick: setup lint
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist worksteal -m "not slow"

# It needs root, several GB of disk and about ten minutes.
images: setup
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq buildah debootstrap iproute2 >/dev/null
	$(BIN)/python docker/check_images.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: .venv/installed
	$(BIN)/python -m compileall -q cagbert kg pipeline training
	$(BIN)/cagbert compile

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -qq -j0 -x '/tests/' .venv/lib || true  # On every core. torch has a file for Python 3.12.
	touch $@

# The report's test needs Chromium or Chrome. Where neither is there or can be installed, it skips and says so.
browser:
	@if ! { command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null \
		&& [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq chromium >/dev/null; \
	fi
