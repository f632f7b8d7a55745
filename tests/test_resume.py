"""A run that stops and goes on is the same run."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize
from tasks import QUICK, BatchNormExtractor, Counter, Noise, StopAt, Watch, assert_same_weights, stored

from sb3_double import DNDDQL, DoubleDQN, Rainbow, ResumeCallback
from sb3_double.presets import AGENTS


def schedules(model):
    return (
        model.num_timesteps,
        model.exploration_rate,
        model.current_beta,
        model.lr_schedule(model._current_progress_remaining),
    )


@pytest.mark.parametrize(
    ("extras", "as_checkpoint"),
    [({}, True), ({"prioritized": True, "noisy": True}, False), ({"prioritized": "rank", "n_steps": 3}, True)],
    ids=str,
)
@pytest.mark.parametrize("name", AGENTS)
def test_the_updates_after_a_resume_are_bit_identical(name, extras, as_checkpoint, tmp_path):
    agent = AGENTS[name]
    two_buffers = {"partition": "transition"} if "ddql" in name and extras else {}
    settings = QUICK | extras | two_buffers | {"buffer_size": 1_100, "train_freq": 40, "gradient_steps": 2}
    model = agent("MlpPolicy", make_vec_env(Noise, 4), **settings).learn(5_000, StopAt(1_300))
    if as_checkpoint:
        model.save_checkpoint(tmp_path / "run")
        loaded = agent.load_checkpoint(tmp_path / "run", make_vec_env(Noise, 4))
    else:
        model.save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "buffer")
        loaded = agent.load(tmp_path / "model", make_vec_env(Noise, 4))
        loaded.load_replay_buffer(tmp_path / "buffer")
    for each in (model, loaded):
        each.train(10, 8)
    assert_same_weights(model, loaded)

    # With the environments restarted alike, everything that follows is the same too.
    for each in (model, loaded):
        each.set_env(make_vec_env(Noise, 4, seed=5))
        each.learn(600, reset_num_timesteps=False)
    assert_same_weights(model, loaded)


def test_schedules_go_on_from_where_they_were(tmp_path):
    def make():
        settings = {"learning_rate": LinearSchedule(0.01, 0, 1), "exploration_fraction": 0.8, "prioritized": True}
        return DoubleDQN("MlpPolicy", Counter(), **settings, **QUICK)

    make().learn(200, whole := Watch(schedules))
    make().learn(200, [StopAt(70), ResumeCallback(tmp_path / "run")])
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", Counter())
    loaded.learn(loaded.remaining_timesteps, rest := Watch(schedules), reset_num_timesteps=False)
    assert rest.seen == whole.seen[70:]
    sample = stored(loaded)
    assert (sample.observations[69], sample.next_observations[69], sample.dones[69], sample.observations[70]) == (
        69,
        70,
        0,
        0,
    )

    longer = DoubleDQN.load_checkpoint(tmp_path / "run", Counter())
    longer.learn(1_000, watch := Watch(schedules), reset_num_timesteps=False)
    _, *changes = np.diff([whole.seen[70], *watch.seen], axis=0).T
    assert np.abs(changes).max() < 0.01
    assert changes[0].max() <= 0 <= changes[1].min()
    assert changes[2].max() <= 0


def test_epsilon_and_beta_never_go_back():
    model = DoubleDQN("MlpPolicy", Noise(), exploration_fraction=0.5, prioritized=True, **QUICK).learn(200)
    model.learn(600, watch := Watch(schedules), reset_num_timesteps=False)
    assert {seen[1:3] for seen in watch.seen} == {(0.05, 1.0)}


@pytest.mark.parametrize("piece", [1, 7, 50])
@pytest.mark.parametrize(
    ("agent", "options"), [(Rainbow, {}), (DNDDQL, {"train_freq": (1, "episode"), "gradient_steps": -1})]
)
def test_pieces_are_the_same_run(agent, options, piece):
    whole, pieces = (agent("MlpPolicy", Noise(), exploration_steps=150, **options, **QUICK) for _ in range(2))
    whole.learn(350)
    for _ in range(350 // piece):
        pieces.learn(piece, reset_num_timesteps=False)
    assert (pieces.num_timesteps, pieces._n_updates) == (350, whole._n_updates)
    assert_same_weights(whole, pieces)


@pytest.mark.parametrize("horizon", [{"exploration_steps": 50}, {"exploration_fraction": 0.5}])
def test_exploration_settings_passed_to_load_start_a_new_schedule(tmp_path, horizon):
    DoubleDQN("MlpPolicy", Noise(), exploration_steps=10, **QUICK).learn(100).save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model", Noise(), exploration_initial_eps=0.55, **horizon)
    loaded.learn(100, watch := Watch(lambda model: model.exploration_rate), reset_num_timesteps=False)
    np.testing.assert_allclose(watch.seen, np.maximum(0.55 - 0.01 * np.arange(100), 0.05))


def test_without_its_buffer_a_run_refills_with_the_learned_policy(tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(), exploration_final_eps=0, **QUICK | {"learning_starts": 48}).learn(100)
    model.save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model", Noise()).learn(44, reset_num_timesteps=False)
    assert loaded._n_updates == model._n_updates
    greedy, _ = model.predict(stored(loaded).observations.cpu().numpy(), deterministic=True)
    np.testing.assert_array_equal(stored(loaded).actions.flatten().cpu(), greedy)
    assert loaded.learn(4, reset_num_timesteps=False)._n_updates == model._n_updates + 1


def test_nothing_else_in_the_process_changes_a_run(tmp_path):
    def disturb(model):
        if model.num_timesteps % 25 == 0:
            Rainbow("MlpPolicy", Noise(), **QUICK | {"seed": 9}).learn(24).save(tmp_path / "other")
            Rainbow.load(tmp_path / "other", Noise())
            model.save_checkpoint(tmp_path / "own")
            model.replay_buffer.sample(4)

    def make(seed=0):
        return DNDDQL(
            "MlpPolicy", Noise(), noisy=True, prioritized="rank", partition="transition", **QUICK | {"seed": seed}
        )

    evaluation = EvalCallback(make_vec_env(Noise), eval_freq=10, deterministic=False, verbose=0)
    assert_same_weights(make().learn(100), make().learn(100, [Watch(disturb), evaluation]))
    assert not np.array_equal(*(make(seed).learn(40).q_values(np.ones(3)) for seed in (0, 1)))


def test_building_loading_and_predicting_leave_the_global_generators_alone(tmp_path):
    def states():
        return random.getstate(), np.random.get_state()[1:3], th.get_rng_state().numpy()

    before = states()
    Rainbow("MlpPolicy", Noise(), seed=3).save(tmp_path / "model")
    Rainbow.load(tmp_path / "model", Noise()).predict(np.ones(3))
    np.testing.assert_equal(states(), before)


def test_a_seed_still_fixes_what_draws_from_the_global_generators():
    class Dropping(BatchNormExtractor):
        def forward(self, obs):
            return th.dropout(super().forward(obs), 0.5, self.training)

    settings = QUICK | {"policy_kwargs": {"features_extractor_class": Dropping}}
    assert_same_weights(*(DoubleDQN("MlpPolicy", Noise(), **settings).learn(60) for _ in range(2)))


def test_a_checkpoint_needs_the_same_normalisation(tmp_path):
    DoubleDQN("MlpPolicy", VecNormalize(make_vec_env(Noise)), **QUICK).learn(40, ResumeCallback(tmp_path / "run"))
    with pytest.raises(ValueError, match="with VecNormalize"):
        DoubleDQN.load_checkpoint(tmp_path / "run", Noise())
    with pytest.raises(ValueError, match="norm_reward=True"):
        DoubleDQN.load_checkpoint(tmp_path / "run", VecNormalize(make_vec_env(Noise), norm_reward=False))


@pytest.mark.parametrize("save", [DoubleDQN.save, DoubleDQN.save_checkpoint])
def test_a_plain_load_never_drops_the_stored_normalisation(save, tmp_path):
    trained = VecNormalize(make_vec_env(Noise))
    save(DoubleDQN("MlpPolicy", trained, **QUICK).learn(40), tmp_path / "run")
    given, set_later = (VecNormalize(make_vec_env(Noise), training=False, norm_reward=False) for _ in range(2))
    DoubleDQN.load(tmp_path / "run", given)
    with pytest.raises(ValueError, match="with VecNormalize"):
        DoubleDQN.load(tmp_path / "run", Noise())
    with pytest.warns(UserWarning, match="VecNormalize"):
        DoubleDQN.load(tmp_path / "run").save(tmp_path / "again")
        DoubleDQN.load(tmp_path / "again").set_env(set_later)
    for env in (given, set_later):
        np.testing.assert_array_equal(env.obs_rms.var, trained.obs_rms.var)


def test_a_new_environment_gets_the_statistics_unless_it_has_seen_more():
    model = DoubleDQN("MlpPolicy", trained := VecNormalize(make_vec_env(Noise)), **QUICK).learn(40)
    model.set_env(fresh := VecNormalize(make_vec_env(Noise)))
    np.testing.assert_array_equal(fresh.obs_rms.var, trained.obs_rms.var)
    (seasoned := VecNormalize(make_vec_env(Noise))).obs_rms.update(np.full((1_000, 3), 7.0))
    model.set_env(seasoned)
    np.testing.assert_allclose(seasoned.obs_rms.mean, 7, rtol=1e-5)
    with pytest.raises(ValueError, match="trained with VecNormalize"):
        model.set_env(Noise())


def test_an_unwritable_checkpoint_fails_before_the_first_step(tmp_path):
    (tmp_path / "file").touch()
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK)
    with pytest.raises(OSError, match="Cannot save"):
        model.learn(100, ResumeCallback(tmp_path / "file" / "run"))
    assert model.num_timesteps == 0


def test_an_error_before_the_first_checkpoint_leaves_one(tmp_path):
    model = DoubleDQN("MlpPolicy", Counter(fault={"step": 95, "reward": np.nan}), **QUICK)
    with pytest.raises(ValueError, match="non-finite"):
        model.learn(200, ResumeCallback(tmp_path / "run"))
    assert DoubleDQN.load_checkpoint(tmp_path / "run", Counter()).replay_buffer.size() == 94


def test_a_run_that_keeps_its_environment_has_no_cut(tmp_path):
    whole, stopped = (DoubleDQN("MlpPolicy", Counter(), n_steps=3, **QUICK).learn(40) for _ in range(2))
    stopped.save(tmp_path / "model")
    stopped.save_replay_buffer(tmp_path / "buffer")
    loaded = DoubleDQN.load(tmp_path / "model", stopped.env, force_reset=False)
    loaded.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    assert_same_weights(*(each.learn(60, reset_num_timesteps=False) for each in (whole, loaded)))


def test_a_new_horizon_for_epsilon_leaves_beta_alone(tmp_path):
    DoubleDQN("MlpPolicy", Noise(), prioritized=True, **QUICK).learn(1_000, StopAt(100)).save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model", Noise(), exploration_steps=20)
    assert loaded.learn(900, StopAt(200), reset_num_timesteps=False).current_beta == pytest.approx(0.4 + 0.6 * 0.2)


def test_a_bad_first_observation_leaves_the_statistics_finite():
    env = VecNormalize(make_vec_env(lambda: TransformObservation(Counter(), lambda obs: obs * np.nan, None)))
    with pytest.raises(ValueError, match="non-finite observation"):
        DoubleDQN("MlpPolicy", env).learn(4)
    assert np.isfinite(env.obs_rms.mean).all()


def test_an_error_keeps_the_last_periodic_checkpoint_and_the_signal_handlers(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    model = DoubleDQN("MlpPolicy", Counter(fault={"step": 95, "reward": np.nan}), **QUICK)
    with pytest.raises(ValueError, match="non-finite"):
        model.learn(200, ResumeCallback(tmp_path / "run", save_freq=40))
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", Counter())
    assert loaded.num_timesteps == loaded.replay_buffer.size() == 80
    assert signal.getsignal(signal.SIGTERM) == handler


RUN_UNTIL_SIGNALLED = """
import signal, sys
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from sb3_double import DoubleDQN, ResumeCallback
from tasks import Counter, Watch

signal.signal(signal.SIGINT, signal.default_int_handler)
workers = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}} if sys.argv[2] == "True" else {}
announce = Watch(lambda model: model.num_timesteps == 50 and print("running", flush=True))
model = DoubleDQN("MlpPolicy", make_vec_env(Counter, **workers))
try:
    model.learn(10**9, [ResumeCallback(sys.argv[1], 10**9), announce])
except KeyboardInterrupt:  # if it is not caught, the exit status depends on Python's version
    sys.exit(130)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks, and signals a process group")
@pytest.mark.parametrize(("number", "has_workers"), [(signal.SIGTERM, False), (signal.SIGINT, True)])
def test_a_signal_leaves_a_checkpoint_and_then_ends_the_process(number, has_workers, tmp_path):
    command = [sys.executable, "-c", RUN_UNTIL_SIGNALLED, tmp_path / "run", str(has_workers)]
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stdout.readline() == b"running\n"
        os.killpg(process.pid, number)
        assert process.wait(60) == (130 if number == signal.SIGINT else -number)
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", Counter())
    assert loaded.num_timesteps == loaded.replay_buffer.size() >= 50
