"""What only a real GPU can show. `make test-cuda` runs it."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from tasks import GRID, IMAGE, QUICK, VECTOR, Noise, assert_same_weights, policy_for
from test_fast_paths import MIX, gradient_errors

from sb3_double import C51, DNDDQL, AutoDQN, DoubleDQN, Rainbow

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="no GPU, or no --cuda")
AGENTS = [(AutoDQN, IMAGE, {}), (DNDDQL, VECTOR, MIX), (Rainbow, GRID, {}), (DoubleDQN, VECTOR, {"n_quantiles": 5})]


@pytest.mark.parametrize("path", [{}, {"eager": True}, {"compile": True}])
@pytest.mark.parametrize(("agent", "space", "options"), AGENTS[:2])
def test_it_gives_the_cpus_gradient_and_its_files_train_on_a_cpu(agent, space, options, path, tmp_path, monkeypatch):
    monkeypatch.setattr(th.backends.cudnn, "allow_tf32", False)  # by default, torch's convolutions keep 10 bits
    model, error = gradient_errors(agent, space, {"device": "cuda"} | path, **options)
    assert error < 1e-4
    model.save(tmp_path / "model")
    env = Noise(space, masked="action_masking" in options)
    assert agent.load(tmp_path / "model", env, device="cpu", compile=False).learn(40)._n_updates > model._n_updates


@pytest.mark.parametrize(("agent", "space", "options"), AGENTS)
def test_graphs_act_and_learn_and_a_seed_gives_one_run(agent, space, options):
    first, second = (
        agent(policy_for(space), Noise(space, masked="action_masking" in options), **QUICK | options).learn(200)
        for _ in range(2)
    )
    assert_same_weights(first, second)
    shortcuts = first.learner.shortcuts
    assert shortcuts.recorded_gradients.recordings and shortcuts.recorded_scores.recordings
    obs = first.env.reset()
    np.testing.assert_allclose(first.learner.scores(obs), first.q_values(obs).sum(0), atol=1e-5)


def test_agents_in_threads_learn_as_they_do_alone():
    def run(_=None):
        return DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(60)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(run, range(4)))
    alone = run()
    for model in together:
        assert_same_weights(alone, model, atol=1e-5)


def test_a_kept_result_does_not_stop_the_capture():
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK)
    kept = model.q_net(th.ones(1, 3, device="cuda"))
    assert model.learn(40).learner.shortcuts.recorded_gradients.recordings and kept.requires_grad


def test_collecting_an_old_model_does_not_stop_the_capture():
    olds = [DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(40)]

    class Dropping(FlattenExtractor):
        recordable = True

        def forward(self, obs):
            if th.cuda.is_current_stream_capturing():
                olds.clear()
                if gc.isenabled():  # as it may at any allocation
                    gc.collect()
            return obs

    model = DoubleDQN("MlpPolicy", Noise(), policy_kwargs={"features_extractor_class": Dropping}, **QUICK).learn(40)
    assert model.learner.shortcuts.recorded_gradients.recordings and not olds and gc.isenabled()


class Uploading(FlattenExtractor):
    recordable = True

    def forward(self, obs):
        return obs * th.tensor([1.0, 2.0, 3.0]).to(obs.device)


def test_a_failed_capture_leaves_cuda_as_it_was():
    settings = QUICK | {"policy_kwargs": {"features_extractor_class": Uploading}}
    plain = DoubleDQN("MlpPolicy", Noise(), eager=True, **settings).learn(60)
    with pytest.warns(UserWarning, match="without its fast path"):
        assert_same_weights(plain, DoubleDQN("MlpPolicy", Noise(), **settings).learn(60), atol=1e-5)
    assert th.cuda.current_stream() == th.cuda.default_stream()
    assert th.randn(100, device="cuda").std() > 0


def test_time_stamps_keep_their_seconds():
    space = spaces.Box(1.7e9, 1.7e9 + 10, (3,), np.float64)
    model = C51("MlpPolicy", Noise(space), **QUICK).learn(60)
    obs = np.stack([space.low, space.high])
    on_cuda = model.q_values(obs), model.learner.scores(obs)
    model.policy.to("cpu")
    assert np.ptp(model.q_values(obs), axis=1).max() > 1e-2
    for values in on_cuda:
        np.testing.assert_allclose(values.squeeze(), model.q_values(obs)[0], atol=1e-4)


@pytest.mark.parametrize("eager", [False, True])
def test_updates_do_not_wait_for_the_gpu(eager):
    model = DNDDQL("CnnPolicy", Noise(IMAGE), eager=eager, **QUICK).learn(40)
    th.cuda.set_sync_debug_mode("error")
    try:
        model.train(5, 8)
    finally:
        th.cuda.set_sync_debug_mode("default")
    assert model._n_updates == 10
