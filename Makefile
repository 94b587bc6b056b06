PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-spark-3 test-old-sparks lint bench

demo: .venv/.installed
	$(BIN)/logferry demo

test: .venv/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# The main audits and queries again, on the oldest PySpark that they support, or on each that cannot stream.
test-spark-3: pyspark-3.5
test-old-sparks: pyspark-3.5 pyspark-4.0 pyspark-4.1

CACHE := $(HOME)/.cache/logferry
pyspark-%: .venv/.installed
	test -d $(CACHE)/$@/pyspark || $(BIN)/pip install --quiet --target $(CACHE)/$@ 'pyspark==$*.*'
	PYTHONPATH=$(CACHE)/$@ $(BIN)/pytest tests/spark/test_versions.py

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed
	$(BIN)/python benchmarks/speed.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
