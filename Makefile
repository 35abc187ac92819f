PYTHON ?= python3.14
BIN := .venv/bin
UV := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: run dev test test-main test-celery lint reference benchmark

run: .venv/.run
	$(BIN)/odp run

dev: .venv/.run
	$(BIN)/dagster dev -m odp

test: test-main test-celery

# Many tests wait for a server, so four workers keep two cores busy.
test-main: .venv/.test
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m "not celery"

test-celery: .venv-celery/.test
	.venv-celery/bin/pytest -m celery

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: .venv/.test
	$(BIN)/python docs/reference.py > docs/reference.md

benchmark: .venv/.test
	$(BIN)/python benchmarks/race.py small wide tpch --tools duckdb sqlmesh odp
	$(BIN)/python benchmarks/parts.py

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.run: pyproject.toml | $(BIN)/uv
	$(UV) --editable '.[charts]'
	touch $@

# soda-core-duckdb is only the reference that the tests compare with, and it pins a DuckDB that has no build here.
.venv/.test: pyproject.toml | $(BIN)/uv
	$(UV) --editable '.[charts,polars,pandas,spark,postgres,delta,s3,azure]' --group dev
	$(UV) --no-deps soda-core-duckdb==3.5.6
	touch $@ .venv/.run

# The celery extra holds Dagster at an older release, so its tests have their own environment.
.venv-celery/.test: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-celery
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-celery/bin/python \
		--editable '.[celery,delta,polars,postgres,s3]' --group dev
	touch $@
