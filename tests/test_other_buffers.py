"""SB3's buffers, HER and users' own classes."""

import numpy as np
import pytest
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.her import GoalSelectionStrategy
from tasks import QUICK, Counter, Noise

from sb3_double import DNDDQL, DoubleDQN, TimelineReplayBuffer
from sb3_double.replay import memory


@pytest.mark.parametrize("base", [ReplayBuffer, TimelineReplayBuffer])
def test_a_users_sample_is_called_once_per_estimator(base):
    class Doubling(base):
        calls = 0

        def sample(self, batch_size, env=None):
            self.calls += 1
            sample = super().sample(batch_size, env)
            return sample._replace(rewards=2 * sample.rewards)

    model = DNDDQL("MlpPolicy", Counter(), replay_buffer_class=Doubling, **QUICK).learn(40)
    assert model.replay_buffer.calls == 2 * model._n_updates > 0
    assert (next(model.parts.replay.batches(1, 8))[0].rewards == 2).all()


def test_terminations_and_the_action_offset_come_through():
    model = DoubleDQN("MlpPolicy", Noise(first_action=-1), replay_buffer_class=ReplayBuffer, gamma=0.5, **QUICK).learn(
        100
    )
    batch, buffer = next(model.parts.replay.batches(1, 500))[0], model.replay_buffer
    rows = [np.flatnonzero(buffer.rewards[:, 0] == reward)[0] for reward in batch.rewards[0].numpy()]
    np.testing.assert_array_equal(batch.actions[0], buffer.actions[rows, 0, 0] + 1)
    np.testing.assert_array_equal(batch.discounts[0], 0.5 * (1 - (buffer.dones - buffer.timeouts)[rows, 0]))


def test_sb3s_n_step_buffer_gets_the_models_horizon_and_its_cuts():
    model = (
        DoubleDQN("MlpPolicy", Counter(), replay_buffer_class=NStepReplayBuffer, n_steps=3, gamma=0.5).learn(4).learn(4)
    )
    batch, _ = next(model.parts.replay.batches(1, 200))
    seen = zip(
        batch.observations.flatten().tolist(), batch.rewards[0].tolist(), batch.discounts[0].tolist(), strict=True
    )
    assert set(seen) == {(0, 1.75, 0.125), (1, 1.75, 0.125), (2, 1.5, 0.25), (3, 1, 0.5)}


@pytest.mark.filterwarnings("ignore:The last trajectory")
def test_her_waits_for_an_episode_and_is_stored_without_pickles(tmp_path):
    def make_env():
        return BitFlippingEnv(n_bits=12, max_steps=30)

    kwargs = {"goal_selection_strategy": GoalSelectionStrategy.FINAL, "copy_info_dict": True}
    settings = QUICK | {"learning_starts": 0, "buffer_size": 50_000, "replay_buffer_kwargs": kwargs}
    model = DNDDQL("MultiInputPolicy", make_env(), replay_buffer_class=HerReplayBuffer, **settings).learn(60)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    assert (tmp_path / "buffer.pkl").stat().st_size < 50_000
    assert DNDDQL.load(tmp_path / "model").replay_buffer_kwargs == kwargs

    loaded = DNDDQL.load(tmp_path / "model", make_env())
    loaded.load_replay_buffer(tmp_path / "buffer")
    samples = []
    for each in (model, loaded):
        np.random.seed(0)
        samples.append(each.replay_buffer.sample(32)[:5])
    th.testing.assert_close(*samples)
    assert loaded.learn(8, reset_num_timesteps=False)._n_updates == model._n_updates + 2


def test_sb3s_compact_buffer_never_bootstraps_across_a_reset():
    compact = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    model = DoubleDQN("MlpPolicy", Counter(), replay_buffer_class=ReplayBuffer, **compact).learn(4).learn(4)
    assert model.replay_buffer.dones[:8, 0].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_a_stored_buffer_of_sb3_cannot_change_its_size(tmp_path):
    DoubleDQN("MlpPolicy", Noise(), replay_buffer_class=ReplayBuffer, **QUICK).learn(8).save_checkpoint(
        tmp_path / "run"
    )
    assert DoubleDQN.load_checkpoint(tmp_path / "run", Noise()).replay_buffer.size() == 8
    with pytest.raises(ValueError, match="buffer_size cannot change"):
        DoubleDQN.load_checkpoint(tmp_path / "run", Noise(), buffer_size=999)


def test_sb3s_buffer_beyond_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e7)
    with pytest.raises(MemoryError, match="buffer_size"):
        DoubleDQN("MlpPolicy", Noise(), replay_buffer_class=ReplayBuffer, buffer_size=10**6).learn(4)
