PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: train test test-slow test-cuda lint docs speed

train: $(INSTALLED)
	$(BIN)/python examples/cartpole.py

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m 'not slow'

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m slow

# These files hold on any device. The other targets hide the GPU.
ON_CUDA := cuda fast_paths targets combinations resume dials objective offline export overestimation_callback
test-cuda: $(INSTALLED)
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --cuda -m 'not slow' $(ON_CUDA:%=tests/test_%.py)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

speed: $(INSTALLED)
	for script in speed interfaces buffers study_costs; do $(BIN)/python benchmarks/$$script.py || exit; done

# The torch that the documented figures were measured with.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==2.13.0
	$(BIN)/pip install -e '.[dev]'
	touch $@
