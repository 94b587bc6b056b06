PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-spark-3 lint bench

demo: .venv/.installed
	$(BIN)/logferry demo

test: .venv/.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

# The main audits and queries again, on the oldest PySpark that they support.
SPARK_3 := $(HOME)/.cache/logferry/pyspark-3.5
test-spark-3: .venv/.installed
	test -d $(SPARK_3)/pyspark || $(BIN)/pip install --quiet --no-deps --target $(SPARK_3) 'pyspark==3.5.*' py4j==0.10.9.7
	PYTHONPATH=$(SPARK_3) $(BIN)/pytest tests/spark/test_versions.py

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
