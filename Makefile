PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/demo.installed
	$(BIN)/shapewright inspect zoo:resnet18
	$(BIN)/shapewright run zoo:resnet18 --weights hf://timm/resnet18.a1_in1k \
		"$$($(BIN)/python -c 'import skimage.data as d; print(d.data_dir)')/chelsea.png"

test: lint
	$(BIN)/pytest -q -n auto

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
