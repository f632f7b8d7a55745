"""With `overlap`, the updates are made while the environments take their step."""

import time

import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack
from tasks import QUICK, QUICK_WORKERS, Counter, Noise, StopAt, Watch, assert_same_weights

from sb3_double import AutoDQN, DoubleDQN, evaluate_policy


def in_workers(task, n_envs=2, **kwargs):
    return make_vec_env(task, n_envs, vec_env_cls=SubprocVecEnv, vec_env_kwargs=QUICK_WORKERS, **kwargs)


class Noting(DoubleDQN):
    def train(self, gradient_steps, batch_size):
        self.calls.append((self.num_timesteps, gradient_steps, getattr(self.env, "waiting", False)))
        super().train(gradient_steps, batch_size)


def calls(env, agent=Noting, **settings):
    model = agent("MlpPolicy", env, **QUICK | {"learning_starts": 0, "train_freq": 2, "gradient_steps": 3} | settings)
    model.calls = []
    model.learn(12).env.close()
    return model.calls


def test_a_rollouts_updates_are_spread_over_the_next_ones_steps():
    during = [(4, 2, True), (6, 1, True), (8, 2, True), (10, 1, True)]
    assert calls(in_workers(Noise), overlap=True) == [*during, (12, 3, False)]


def test_otherwise_they_take_turns_as_in_sb3():
    in_turns = [(4, 3, False), (8, 3, False), (12, 3, False)]
    assert calls(in_workers(Noise)) == calls(make_vec_env(Noise, 2), overlap=True) == in_turns
    assert AutoDQN("MlpPolicy", Noise()).overlap


def test_rollouts_of_whole_episodes_get_all_their_updates():
    made = calls(in_workers(Noise, 1), overlap=True, train_freq=(1, "episode"), gradient_steps=-1)
    assert sum(n_updates for _, n_updates, _ in made) == made[-1][0] >= 12


def test_timing_changes_no_run():
    def slow(env):
        return TransformReward(env, lambda reward: time.sleep(0.002 * (reward > 0)) or reward)

    models = [AutoDQN("MlpPolicy", in_workers(Noise, wrapper_class=kind), **QUICK).learn(80) for kind in (None, slow)]
    assert_same_weights(*models)
    for model in models:
        model.env.close()


def test_a_stop_and_a_checkpoint_keep_the_updates_that_are_owed(tmp_path):
    def build():
        return DoubleDQN("MlpPolicy", in_workers(Noise), overlap=True, train_freq=4, gradient_steps=8, **QUICK)

    whole, stopped = build().learn(64), build().learn(64, StopAt(42))
    stopped.save_checkpoint(tmp_path / "run")
    assert_same_weights(stopped.learn(22, reset_num_timesteps=False), whole)
    resumed = DoubleDQN.load_checkpoint(tmp_path / "run", stopped.env).learn(22, reset_num_timesteps=False)
    assert resumed._n_updates == whole._n_updates == 48
    whole.env.close(), stopped.env.close()


class Evaluating(DoubleDQN):
    def train(self, gradient_steps, batch_size):
        assert self.env.get_attr("length") == [5]
        if self.num_timesteps == 23:
            assert evaluate_policy(self, self.env, 1)[0] == 5
        super().train(gradient_steps, batch_size)


@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_callbacks_and_updates_may_use_the_environment():
    env = VecFrameStack(in_workers(lambda: Counter(5), 1), 2)
    callbacks = [EvalCallback(env, n_eval_episodes=1, eval_freq=31, verbose=0), Watch(lambda _: env.get_attr("t"))]
    buffer = Evaluating("MlpPolicy", env, overlap=True, train_freq=1, **QUICK).learn(40, callbacks).replay_buffer
    steps = np.concatenate([np.arange(length) % 5 for length in (23, 8, 9)])
    np.testing.assert_array_equal(buffer.observations[:40, 0, 1], steps)
    np.testing.assert_array_equal(buffer.next_observations[:40, 0], np.stack([steps, steps + 1], 1))
    env.close()


def test_her_gets_its_rewards_from_the_workers():
    env = in_workers(BitFlippingEnv, env_kwargs={"n_bits": 3, "max_steps": 4})
    model = DoubleDQN("MultiInputPolicy", env, overlap=True, replay_buffer_class=HerReplayBuffer, **QUICK).learn(60)
    assert model._n_updates == 10
    env.close()


def test_an_error_in_an_update_leaves_the_workers_usable():
    model = DoubleDQN("MlpPolicy", in_workers(Counter), overlap=True, **QUICK)
    model.train = lambda **_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.learn(40)
    assert model.env.get_attr("t") == [13, 13]
    model.env.close()
