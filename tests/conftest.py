import os

import torch as th
from hypothesis import settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
th.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
