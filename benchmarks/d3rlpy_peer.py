"""Trains d3rlpy's `DiscreteCQL`, with its own defaults, for `logs.py`. Both ways, plain lists are pickled."""

import contextlib
import pickle
import sys
import time

import numpy as np
import torch as th

with contextlib.redirect_stdout(sys.stderr):
    import d3rlpy

    logged, seed, n_updates = pickle.load(sys.stdin.buffer)
    th.set_num_threads(1)
    d3rlpy.seed(seed)
    episodes = [
        d3rlpy.dataset.Episode(
            np.float32(each["observations"][:-1]),
            np.int64(each["actions"])[:, None],
            np.float32(each["rewards"])[:, None],
            each["terminations"][-1],
        )
        for each in logged
    ]
    dataset = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
    agent = d3rlpy.algos.DiscreteCQLConfig().create(device="cpu:0")
    start = time.process_time()
    agent.fit(dataset, n_updates, n_updates, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    seconds = time.process_time() - start

layers = [layer for layer in agent.impl.q_function[0].modules() if isinstance(layer, th.nn.Linear)]
pickle.dump(([(layer.weight.tolist(), layer.bias.tolist()) for layer in layers], seconds), sys.stdout.buffer)
