PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Many tests start an interpreter, which should find the package compiled.
FOR_TESTS := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=

.PHONY: train test test-slow test-oldest test-cuda lint docs speed

train: $(INSTALLED)
	$(BIN)/python examples/cartpole.py

test: $(INSTALLED)
	$(FOR_TESTS) $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m 'not slow'

test-slow: $(INSTALLED)
	$(FOR_TESTS) $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m slow

# The lower bounds in pyproject.toml, in an environment of their own. Only what the tests import gets compiled.
OLDEST := torch==2.8.0 gymnasium==1.1.0 ale-py==0.11.1 numpy==2.0.0 optuna==5.0.0 pydantic==2.7.0 scipy==1.15.0
ON_OLDEST := fast_paths targets objective networks sb3_interface settings replay format former_networks offline \
	masks playing overestimation envs native_atari vector_environments study_input report_statistics export
test-oldest: .venv-oldest/installed
	$(FOR_TESTS) .venv-oldest/bin/pytest -n auto --maxprocesses 8 --dist worksteal \
		-m 'not slow' $(ON_OLDEST:%=tests/test_%.py)

.venv-oldest/installed: pyproject.toml Makefile
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --no-compile $(OLDEST) -e '.[minatar,export]' hypothesis 'minari[hdf5]' pytest pytest-xdist
	touch $@

# These files hold on any device. The other targets hide the GPU.
ON_CUDA := cuda fast_paths targets combinations resume dials objective offline export overestimation_callback
test-cuda: $(INSTALLED)
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	$(FOR_TESTS) $(BIN)/pytest -n auto --maxprocesses 8 --cuda -m 'not slow' $(ON_CUDA:%=tests/test_%.py)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

speed: $(INSTALLED)
	@$(BIN)/python benchmarks/speed.py
	@$(BIN)/python benchmarks/interfaces.py
	@$(BIN)/python benchmarks/buffers.py speed
	@$(BIN)/python benchmarks/buffers.py priorities

# The torch that the documented figures were measured with.
$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install torch==2.13.0
	$(BIN)/pip install -e '.[dev]'
	touch $@
