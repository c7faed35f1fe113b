PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo photo test lint docs bench bench-peers

demo: .venv/demo.installed
	$(BIN)/shapewright inspect examples/digits/digits.hndl
	$(BIN)/python examples/digits/pictures.py runs/demo
	$(BIN)/shapewright train examples/digits/digits.hndl -o runs/demo --overwrite \
		--data runs/demo/train --validation-data runs/demo/test --lr 3e-3 --schedule cosine
	$(BIN)/shapewright run runs/demo/model.safetensors --top 1 runs/demo/test/*/1?0.png

photo: .venv/photo.installed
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
	$(BIN)/mkdocs build

docs: .venv/docs.installed
	$(BIN)/mkdocs build

bench: bench-peers
	$(BIN)/python -m benchmarks

bench-peers: .venv/bench.installed

# llama.cpp is a fair peer only if it is built for this CPU, so no cached wheel will do.
.venv/bench.installed: export CMAKE_ARGS = -DGGML_NATIVE=ON -DLLAVA_BUILD=OFF
.venv/bench.installed: export PIP_NO_BINARY = llama-cpp-python
.venv/bench.installed: export PIP_NO_CACHE_DIR = 1

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	$(BIN)/python -m compileall -q src  # as pip would, were the install not editable
	touch $@
