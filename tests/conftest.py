import gc
import os

import torch as th
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
th.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cuda", action="store_true", help="let the agents use the GPU, as `make test-cuda` does")


def pytest_collection_finish():
    """Python's collector would walk all of torch and all test cases again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_configure(config):
    if not config.getoption("--cuda"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
