"""`Noise` and `Chain` fail on an illegal action, and test_targets checks the bootstrap under masks."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecNormalize
from tasks import QUICK, QUICK_WORKERS, Chain, Noise

import sb3_double
from sb3_double import DNDDQL, DoubleDQN, RecordActionMasks
from sb3_double.presets import AGENTS


@pytest.mark.parametrize("name", AGENTS)
def test_no_illegal_action_in_training_or_evaluation(name):
    env = make_vec_env(lambda: Noise(first_action=5, masked=True), 2)
    model = AGENTS[name]("MlpPolicy", env, action_masking=True, exploration_final_eps=0.3, **QUICK).learn(200)
    for deterministic in (False, True):
        assert len(evaluate_policy(model, env, 10, deterministic, return_episode_rewards=True)[0]) == 10


def test_exploration_is_uniform_over_the_legal_actions():
    model = DoubleDQN("MlpPolicy", Noise(), evaluation_eps=1.0, seed=0)
    actions, _ = model.predict(np.zeros((4_000, 3)), action_masks=np.tile([True, False, True], (4_000, 1)))
    np.testing.assert_allclose(np.bincount(actions) / 4_000, [0.5, 0, 0.5], atol=0.03)


def assert_masks_are_of_the_true_next_state(model):
    batch, _ = next(model.parts.replay.batches(1, 500))
    bootstraps = batch.discounts.flatten() > 0
    before, after = (obs["state"] if isinstance(obs, dict) else obs for obs in batch[:2])
    np.testing.assert_array_equal(batch.masks, Chain(masked=True).legal[before])
    expected = Chain(masked=True).legal[after]
    np.testing.assert_array_equal(batch.next_masks[bootstraps], expected[bootstraps])


@pytest.mark.parametrize("n_steps", [1, 2])
def test_the_mask_survives_a_time_limit(n_steps):
    model = DNDDQL("MlpPolicy", Chain(masked=True), action_masking=True, n_steps=n_steps, **QUICK)
    assert_masks_are_of_the_true_next_state(model.learn(200))


class Elsewhere(gym.Env):
    """The masked chain without its method, and with its mask in the info or in the observation."""

    action_space = Chain.action_space

    def __init__(self, place):
        self.chain, self.place, self.observation_space = Chain(masked=True), place, Chain.observation_space
        if place == "observation":
            self.observation_space = spaces.Dict(state=Chain.observation_space, action_mask=spaces.MultiBinary(2))

    def _show(self, state, *rest):
        masks = {"action_mask": np.int8(self.chain.action_masks())}
        return ({"state": state} | masks, *rest, {}) if self.place == "observation" else (state, *rest, masks)

    def reset(self, **kwargs):
        return self._show(self.chain.reset(**kwargs)[0])

    def step(self, action):
        return self._show(*self.chain.step(action)[:4])


class Unknown(VecEnvWrapper):
    """A vector environment that we cannot look into."""

    unwrapped = property(lambda self: self)

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize("kind", ["plain", "wrapped", "workers", "unknown"])
@pytest.mark.parametrize("place", ["method", "info", "observation"])
def test_masks_hold_wherever_they_are_given(place, kind):
    def task():
        return Chain(masked=True) if place == "method" else Elsewhere(place)

    def make():
        workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": QUICK_WORKERS} if kind == "workers" else {}
        is_wrapped = kind == "wrapped" or (kind == "unknown" and place != "observation")
        env = make_vec_env(task, 2, wrapper_class=RecordActionMasks if is_wrapped else None, **workers)
        return Unknown(env) if kind == "unknown" else env

    model = DoubleDQN("MlpPolicy", make(), action_masking=True, **QUICK)
    with th.no_grad():  # the action that is sometimes illegal looks best
        model.q_net.head.output.bias[:, 0] = 100
    model.learn(100, evaluation := EvalCallback(make(), eval_freq=20, verbose=0))
    assert_masks_are_of_the_true_next_state(model)
    assert np.isfinite([evaluation.last_mean_reward, sb3_double.evaluate_policy(model, task())[0]]).all()
    if place == "observation":
        assert model.predict({"state": 1, "action_mask": np.int8([0, 1])}, deterministic=True)[0] == 1
    model.env.close()
    evaluation.eval_env.close()


def test_an_environment_without_masks_is_named():
    with pytest.raises(ValueError, match="needs an environment with an action_masks"):
        DoubleDQN("MlpPolicy", "CartPole-v1", action_masking=True).learn(1)
    with pytest.raises(ValueError, match="RecordActionMasks"):
        DoubleDQN("MlpPolicy", Unknown(make_vec_env(Chain)), action_masking=True)
    with pytest.raises(ValueError, match="norm_obs_keys"):
        space = spaces.Dict(action_mask=spaces.Box(0, 1, (3,)))
        DoubleDQN("MlpPolicy", VecNormalize(make_vec_env(lambda: Noise(space))), action_masking=True)


def test_bad_or_missing_masks_are_named():
    model = DoubleDQN("MlpPolicy", Noise(), action_masking=True)
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(np.zeros(3), action_masks=np.zeros(3))
    with pytest.raises(ValueError, match="shape"):
        model.predict(np.zeros(3), action_masks=np.ones(4))
    with pytest.warns(UserWarning, match="no action_masks"):
        model.predict(np.zeros(3))
