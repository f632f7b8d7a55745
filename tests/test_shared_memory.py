"""What someone overwrites later changes no stored transition, and no weight is shared by accident."""

import copy
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecNormalize
from tasks import QUICK, Noise, StopAt, Watch, assert_same_weights
from torch import nn

from sb3_double import DNDDQL, DoubleDQN, ResumeCallback, measure_overestimation


class InPlace(gym.Env):
    """Counts to 5 in one array, and pays the action."""

    observation_space, action_space = spaces.Dict(t=spaces.Box(0, 9, (1,))), spaces.Discrete(2)

    def __init__(self):
        self.obs = {"t": np.zeros(1, np.float32)}

    def reset(self, *, seed=None, options=None):
        self.obs["t"][:] = 0
        return self.obs, {}

    def step(self, action):
        self.obs["t"] += 1
        return self.obs, float(action), False, bool(self.obs["t"][0] == 5), {}


class Reusing(VecEnvWrapper):
    def reset(self):
        self.kept = self.venv.reset()
        return self.kept

    def step_async(self, actions):
        self.venv.step_async(actions.copy())
        actions[:] = 0

    def step_wait(self):
        obs, *rest = self.venv.step_wait()
        self.kept["t"][:] = obs["t"]
        return self.kept, *rest


@pytest.mark.parametrize(
    ("make_env", "options"),
    [
        (InPlace, {}),
        (InPlace, {"replay_buffer_class": DictReplayBuffer}),
        (lambda: Reusing(make_vec_env(InPlace, 2)), {}),
        (lambda: VecNormalize(Reusing(make_vec_env(InPlace, 2))), {}),
        (lambda: make_vec_env(InPlace, vec_env_cls=SubprocVecEnv), {}),
    ],
)
def test_reused_arrays_change_no_transition(make_env, options):
    model = DoubleDQN("MultiInputPolicy", make_env(), **QUICK, **options).learn(40)
    model.env.close()
    sample = model.replay_buffer.sample(400)
    th.testing.assert_close(sample.next_observations["t"], sample.observations["t"] + 1, atol=1e-4, rtol=0)
    assert th.equal(sample.rewards, sample.actions.float())


def test_the_measure_bootstraps_from_the_true_last_observation():
    model, seen = DoubleDQN("MultiInputPolicy", InPlace()), set()
    model.action_value = lambda obs, *_: seen.update(obs["t"].flat) or np.zeros((1, len(obs["t"])))
    measure_overestimation(model, n_episodes=2)
    assert 5 in seen


class Borrowing(BaseFeaturesExtractor):
    def __init__(self, space, layer):
        super().__init__(space, 4)
        self.layer = layer

    def forward(self, obs):
        return self.layer(obs)


@pytest.mark.parametrize("identical_init", [False, True])
def test_a_module_that_is_passed_in_is_shared_with_nothing(identical_init):
    layer, slope = nn.Linear(3, 4), nn.PReLU()
    kwargs = {
        "features_extractor_class": Borrowing,
        "features_extractor_kwargs": {"layer": layer},
        "activation_fn": lambda: slope,
    }
    models = [DNDDQL("MlpPolicy", Noise(), policy_kwargs=kwargs, identical_init=identical_init) for _ in range(2)]
    owners = layer, slope, *(model.policy for model in models)
    addresses = [weight.data_ptr() for owner in owners for _, weight in owner.named_parameters(remove_duplicate=False)]
    assert len(set(addresses)) == len(addresses)


def test_models_share_no_settings():
    kwargs = {"features_extractor_kwargs": {}, "net_arch": [4]}
    first, second = (DoubleDQN("MlpPolicy", Noise(), policy_kwargs=kwargs) for _ in range(2))
    kwargs["net_arch"].append(5)
    first.replay_buffer_kwargs["mark"] = first.policy_kwargs["features_extractor_kwargs"]["mark"] = 1
    assert (second.policy_kwargs, second.replay_buffer_kwargs) == (
        {"features_extractor_kwargs": {}, "net_arch": [4]},
        {},
    )


def test_seeded_models_built_in_threads_get_their_own_weights():
    def build(seed):
        th.rand(1000)
        return DoubleDQN("MlpPolicy", Noise(), seed=seed, policy_kwargs={"net_arch": [256, 256]})

    alone = [build(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for index, model in enumerate(pool.map(build, [0, 1, 2, 3] * 5)):
            assert_same_weights(model, alone[index % 4])


def test_threads_can_predict_at_once():
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(60)
    rows = np.random.default_rng(0).uniform(-1, 1, (2_000, 3)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(lambda obs: model.predict(obs, deterministic=True)[0], rows))
    np.testing.assert_array_equal(actions, model.q_values(rows)[0].argmax(1))


def test_a_callback_can_copy_the_model(tmp_path):
    watch = Watch(lambda model: model.num_timesteps == 41 and copy.deepcopy(model))
    DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(80, [watch, ResumeCallback(tmp_path / "run")])
    assert_same_weights(watch.seen[40], DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(80, StopAt(41)))


class ReusedInfo(InPlace):
    def step(self, action):
        self.info = vars(self).get("info") or {"t": self.obs["t"]}
        return *super().step(action)[:4], self.info


@pytest.mark.parametrize("task", [InPlace, ReusedInfo])
def test_quicker_copies_give_sb3s_steps(task):
    ours, stock = DoubleDQN("MultiInputPolicy", make_vec_env(task, 2)).env, make_vec_env(task, 2)
    runs = [[env.reset(), *(env.step([0, 1]) for _ in range(4))] for env in (ours, stock)]
    np.testing.assert_equal(*runs)
    assert [step[0]["t"][0, 0] for step in runs[0][1:]] == [1, 2, 3, 4]
