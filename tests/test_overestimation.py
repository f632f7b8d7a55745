"""The measure, on agents whose values are set by hand and on tasks whose returns are known."""

import random

import ale_py
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import NormalizeReward, TimeLimit, TransformAction, TransformReward
from numpy.testing import assert_allclose
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize
from tasks import QUICK_WORKERS

from sb3_double import DNDDQL, DoubleDQN
from sb3_double.envs import FiniteMDP, FiniteMDPEnv, Outcome, WengGrid
from sb3_double.overestimation import measure_overestimation

gym.register_envs(ale_py)


class Steady(gym.Env):
    """Pays the same reward at each step and terminates after ``length`` steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=np.inf, reward=1.0):
        self.length, self.reward, self.steps = length, reward, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.full(1, 3, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, 3, np.float32), self.reward, self.steps >= self.length, False, {}


def constant_agent(env, value, gamma=0.99, algorithm=DQN, slope=0.0, policy="MlpPolicy"):
    model = algorithm(policy, env, gamma=gamma, buffer_size=10, policy_kwargs={"net_arch": []}, seed=0)
    layer = model.quantile_net.quantile_net[-1] if algorithm is QRDQN else model.q_net.q_net[-1]
    th.nn.init.constant_(layer.weight, slope)
    layer.bias.data[:] = th.as_tensor(value)
    return model


def table_agent(env, tables, gamma, masking=False):
    """An agent with the estimators ``tables[estimator, state, action]``."""
    agent = DNDDQL if len(tables) == 2 else DoubleDQN
    linear = {"policy_kwargs": {"net_arch": []}, "standardize": False, "layer_norm": False}
    model = agent("MlpPolicy", env, gamma=gamma, buffer_size=100, action_masking=masking, seed=0, **linear)
    output = model.q_net.head.output
    output.weight.data[:], output.bias.data[:] = th.tensor(np.asarray(tables)).mT, 0
    assert_allclose(model.q_values(np.arange(len(tables[0]))), tables, rtol=1e-6)
    return model


def mean_return(length, gamma):
    return np.mean([sum(gamma**t for t in range(left)) for left in range(1, length + 1)])


def test_compares_the_greedy_value_with_the_discounted_return():
    result = measure_overestimation(constant_agent(Steady(3), [-7.0, 2.0], gamma=0.5), Steady(3), n_episodes=4)
    actual = (1.75 + 1.5 + 1) / 3
    assert_allclose([result.predicted, result.actual, result.bias], [2, actual, 2 - actual])
    assert_allclose([*result.interval, *result.estimator_biases], result.bias)
    assert (result.n_episodes, result.n_steps, result.unobserved) == (4, 12, 0)


def test_qrdqn_is_valued_by_the_mean_of_its_quantiles():
    quantiles = th.stack([th.linspace(-10, 12, 200), th.linspace(2, 4, 200)], dim=1)
    result = measure_overestimation(constant_agent(Steady(1), quantiles.flatten(), algorithm=QRDQN))
    assert result.bias == pytest.approx(3 - 1)


@pytest.mark.parametrize("error", [0, 10, -100])
@pytest.mark.parametrize("limit", [1, 20, 500])
def test_a_time_limit_neither_fakes_nor_hides_a_bias(limit, error):
    result = measure_overestimation(constant_agent(TimeLimit(Steady(), limit), 100.0 + error), n_episodes=1)
    assert_allclose([result.actual, result.bias], [100, error], atol=1e-6)
    assert result.unobserved == pytest.approx(np.mean(0.99 ** np.arange(1, limit + 1)))
    assert np.isnan(result.interval).all()


def test_a_task_without_an_end_is_cut():
    result = measure_overestimation(constant_agent(Steady(), 105.0), n_episodes=2, max_episode_steps=50)
    assert result.n_steps == 100
    assert result.bias == pytest.approx(5)


def test_undiscounted_returns_that_never_end_are_undefined():
    with pytest.warns(UserWarning, match="gamma is 1"):
        result = measure_overestimation(constant_agent(Steady(), 5.0, gamma=1), max_episode_steps=3)
    assert np.isnan(result.bias)


@pytest.mark.parametrize("cut", ["time limit", "max_episode_steps"])
def test_exact_values_show_no_bias_when_only_some_episodes_are_cut(cut):
    env = make_vec_env(lambda: TimeLimit(WengGrid(), 6 if cut == "time limit" else 100), n_envs=20)
    q = WengGrid().optimal_q()
    model = table_agent(env, [q + 0.3, q - 0.1], gamma=0.9)
    result = measure_overestimation(model, n_episodes=1000, max_episode_steps=100 if cut == "time limit" else 6)
    assert 0.2 < result.unobserved < 0.6
    assert_allclose(result.estimator_biases, [0.3, -0.1], atol=0.015)
    assert result.interval[0] < 0.1 < result.interval[1]


def test_the_interval_covers_the_true_bias_95_times_in_100():
    coin = FiniteMDP([[[Outcome(0.5, 0, 0, False), Outcome(0.5, 0, 0, True)]]], reward_std=1)
    model = table_agent(FiniteMDPEnv(coin, 0.5), [[[2.0]]], gamma=0.5)
    env = FiniteMDPEnv(coin, 0.5)
    intervals = np.array([measure_overestimation(model, env, 20, seed=seed).interval for seed in range(300)])
    assert 0.89 < np.mean((intervals[:, 0] < 2) & (intervals[:, 1] > 2)) < 0.985


def test_short_episodes_are_not_favoured_in_a_vector_environment():
    env = DummyVecEnv([lambda: Steady(1), lambda: Steady(10)])
    result = measure_overestimation(constant_agent(Steady(1), 0.0, gamma=0.9), env, n_episodes=5)
    assert result.n_steps == 3 * 1 + 2 * 10
    assert result.actual == pytest.approx((3 + 20 * mean_return(10, 0.9)) / 23)


def test_masks_and_offset_actions_are_obeyed():
    mdp = FiniteMDP([[[Outcome(1, 0, reward, False)] for reward in (50, 1, 0)]], legal=[False, True, True])
    env = TransformAction(TimeLimit(FiniteMDPEnv(mdp, 0.5), 4), lambda a: a + 1, spaces.Discrete(3, start=-1))
    result = measure_overestimation(table_agent(env, [[[99.0, 3.0, 0.0]]], gamma=0.5, masking=True))
    assert_allclose([result.predicted, result.actual], [3, 1 / (1 - 0.5)])


def test_the_state_at_a_time_limit_is_valued_with_its_own_mask():
    mdp = FiniteMDP([[[Outcome(1, 1, 1, False)]] * 2] * 2, legal=[[True, False], [False, True]])
    env, other = (TimeLimit(FiniteMDPEnv(mdp, 0.5), 1) for _ in range(2))
    model = table_agent(env, [[[2.0, 99.0], [99.0, 2.0]]], gamma=0.5, masking=True)
    assert measure_overestimation(model, other).bias == 0


def test_the_measure_values_the_action_that_predict_chooses():
    mdp = FiniteMDP([[[Outcome(1, 0, reward, True)] for reward in (5, 1)]])
    model = table_agent(FiniteMDPEnv(mdp, 0.5), [[[9.0, 3.0]]], gamma=0.5)
    model.predict = lambda observations, **_: (np.ones(len(observations), int), None)
    result = measure_overestimation(model)
    assert (result.predicted, result.actual) == (3, 1)


def normalized(env, **kwargs):
    return VecNormalize(DummyVecEnv([lambda: env]), **kwargs)


@pytest.mark.parametrize(
    "make_env",
    [lambda: None, lambda: Steady(1, 8), lambda: normalized(Steady(1, 8), norm_reward=False)],
    ids=["copy", "raw", "own statistics"],
)
def test_the_training_normalisation_applies(make_env):
    training, env = normalized(Steady(1, 8)), make_env()
    training.ret_rms.var, training.obs_rms.mean[:] = 16.0, 1
    result = measure_overestimation(constant_agent(training, 0.0, slope=5), env)
    assert_allclose([result.predicted, result.actual], [5 * (3 - 1), 8 / 4], rtol=1e-6)
    assert (training.training, training.ret_rms.var, training.obs_rms.mean) == (True, 16, 1)
    if isinstance(env, VecNormalize):
        assert (env.training, env.norm_reward, env.obs_rms.mean) == (True, False, 0)


def test_a_loaded_model_uses_the_given_statistics_frozen():
    model, env = constant_agent(Steady(1), 0.0), normalized(Steady(1, 8))
    model.env, env.ret_rms.var = None, 4.0
    assert measure_overestimation(model, env).actual == pytest.approx(8 / 2)
    with pytest.raises(ValueError, match="no environment"):
        measure_overestimation(model)


@pytest.mark.filterwarnings("ignore:This model expects observations from VecNormalize")
def test_our_agents_file_brings_its_normalisation(tmp_path):
    training = normalized(Steady(1, 8))
    training.ret_rms.var, training.obs_rms.mean[:] = 16.0, 1
    (model := DoubleDQN("MlpPolicy", training, seed=0)).save(tmp_path / "model")
    result = measure_overestimation(DoubleDQN.load(tmp_path / "model"), Steady(1, 8))
    assert_allclose([result.predicted, result.actual], [model.q_values(np.float32([3 - 1])).max(), 8 / 4], atol=1e-5)


def test_a_copy_freezes_gymnasiums_normalisation():
    env = NormalizeReward(Steady(1, 8))
    env.return_rms.var = 16.0
    assert measure_overestimation(constant_agent(env, 0.0)).actual == pytest.approx(8 / 4)


def test_atari_is_measured_in_clipped_rewards_and_lives():
    def make():
        return VecFrameStack(make_atari_env("SpaceInvadersNoFrameskip-v4", wrapper_kwargs={"screen_size": 36}), 2)

    fire = 1
    model = constant_agent(make(), th.eye(6)[fire], gamma=1, policy="CnnPolicy")
    model.get_env().reset()
    model.get_env().step(np.array([fire]))
    result = measure_overestimation(model, n_episodes=1, seed=3)

    env, rewards, done = make(), [], False
    env.seed(3)
    env.reset()
    while not done:
        _, (reward,), (done,), (info,) = env.step(np.array([fire]))
        rewards.append(reward)
    assert info["lives"] > 0
    assert set(rewards) == {0, 1}
    assert result.n_steps == len(rewards)
    assert result.actual == pytest.approx(np.cumsum(rewards[::-1]).mean())


@pytest.mark.parametrize("which", ["none", "vector", "task"])
def test_the_training_environment_is_never_stepped(which):
    task = Steady(5)
    model = constant_agent(task, 0.0, gamma=0.9)
    model.get_env().reset()
    model.get_env().step(np.array([0]))
    result = measure_overestimation(model, {"none": None, "vector": model.get_env(), "task": task}[which])
    assert result.actual == pytest.approx(mean_return(5, 0.9))
    assert task.steps == 1


def test_global_generators_are_left_as_they_were():
    def draw():
        return random.random() + np.random.rand() + th.rand(1).item()

    env = TransformReward(Steady(2), lambda reward: draw())
    constant_agent(env, 0.0)  # seeds all three
    expected = draw()
    measure_overestimation(constant_agent(env, 0.0))
    assert draw() == expected


def test_a_rendered_environment_with_a_vector_monitor_is_copied(tmp_path):
    env = VecMonitor(DummyVecEnv([lambda: gym.make("CartPole-v1", render_mode="rgb_array")]), str(tmp_path))
    env.reset()
    env.render()
    model = constant_agent(env, 0.0)
    assert measure_overestimation(model, seed=0) == measure_overestimation(model, gym.make("CartPole-v1"), seed=0)
    assert len((tmp_path / "monitor.csv").read_text().splitlines()) == 2  # the header alone


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_worker_processes_are_copied_and_survive_a_failed_copy(tmp_path):
    env = make_vec_env(
        lambda: Steady(4),
        n_envs=2,
        monitor_dir=str(tmp_path),
        wrapper_class=lambda env: TransformReward(env, lambda reward: 2 * reward),
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs=QUICK_WORKERS,
    )
    model = constant_agent(env, 0.0, gamma=0.9)
    assert measure_overestimation(model).actual == pytest.approx(2 * mean_return(4, 0.9))
    env.set_attr("handle", Uncopyable())
    with pytest.raises(ValueError, match=r"cannot be copied.*one of a kind"):
        measure_overestimation(model)
    assert env.get_attr("steps") == [0, 0]
    env.close()


class Uncopyable:
    def __deepcopy__(self, memo):
        raise TypeError("one of a kind")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_episodes": 0}, "n_episodes"),
        ({"n_episodes": 2.5}, "n_episodes"),
        ({"max_episode_steps": None}, "max_episode_steps"),
        ({"env": Steady}, "Gymnasium environment"),
        ({"env": WengGrid()}, "actions"),
        ({"env": TransformReward(Steady(1), np.sign)}, "RewardWrapper"),
        ({"env": VecFrameStack(DummyVecEnv([Steady]), 2)}, "VecNormalize"),
    ],
)
def test_bad_input_is_named(arguments, message):
    model = constant_agent(VecFrameStack(normalized(Steady(1)), 2), 0.0)
    with pytest.raises((ValueError, TypeError), match=message):
        measure_overestimation(model, **arguments)


def test_agents_without_action_values_are_refused():
    with pytest.raises(TypeError, match="not PPO"):
        measure_overestimation(PPO("MlpPolicy", Steady(1)))
