"""What SB3 users do with a DQN."""

import copy
import inspect
import pydoc
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, dqn
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import HParam
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecNormalize, VecTransposeImage
from tasks import DICT, GRID, IMAGE, QUICK, VECTOR, Counter, Noise, Watch, assert_same_weights, policy_for, stored
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import sb3_double
from sb3_double import DHDDQL, DNDDQL, ComposedDQN, DoubleDQN, MlpPolicy, Rainbow, ResumeCallback
from sb3_double.networks.q_network import QNetwork

PYPROJECT = Path(__file__).parents[1] / "pyproject.toml"
CHANNELS_LAST = spaces.Box(0, 255, (36, 36, 3), np.uint8)
SPACES = [
    VECTOR,
    IMAGE,
    CHANNELS_LAST,
    GRID,
    DICT,
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([2, 3], start=[1, -1]),
    spaces.MultiBinary(4),
    spaces.Box(-1, 1, (2, 3), np.float64),
]


@pytest.mark.parametrize("space", [VECTOR, IMAGE, spaces.Dict({"image": IMAGE, "vector": VECTOR})], ids=policy_for)
def test_an_update_equals_stock_dqns(monkeypatch, space):
    stock = DQN(policy_for(space), Noise(space), learning_rate=1e-3, max_grad_norm=0.05, **QUICK).learn(20)
    with th.no_grad():
        for parameter in stock.q_net_target.parameters():
            parameter.mul_(1.5)
    ours = ComposedDQN.from_dqn(stock, loss="huber")
    slots = np.random.default_rng(0).integers(20, size=(5, 16))
    monkeypatch.setattr(ours.replay_buffer, "draw", lambda *_: rows[None, None])
    monkeypatch.setattr(stock.replay_buffer, "sample", lambda *_, env: stock.replay_buffer._get_samples(rows))
    obs = stock.replay_buffer._get_samples(slots[0]).observations
    before = stock.q_net(obs)
    for rows in slots:  # noqa: B007
        stock.train(1, 16)
        ours.train(1, 16)
        assert ours.logger.name_to_value["train/loss"] == pytest.approx(
            stock.logger.name_to_value["train/loss"], rel=1e-3
        )
    th.testing.assert_close(ours.q_net(obs), stock.q_net(obs), atol=2e-4, rtol=0)
    assert (stock.q_net(obs) - before).abs().max() > 0.01


@pytest.mark.parametrize(
    "settings", [{"train_freq": 7, "gradient_steps": -1}, {"train_freq": (2, "episode"), "gradient_steps": 3}], ids=str
)
def test_steps_updates_and_epsilon_keep_sb3s_meaning(settings):
    runs = []
    for agent in (DQN, ComposedDQN):
        watch = Watch(lambda model: (model.num_timesteps, model._n_updates, model.exploration_rate))
        agent("MlpPolicy", Counter(9), exploration_fraction=0.5, **QUICK, **settings).learn(100, watch)
        runs.append(watch.seen[1:])
    np.testing.assert_allclose(*runs)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_every_kind_of_observation(space, tmp_path):
    model = DNDDQL(policy_for(space), make_vec_env(lambda: Noise(space, first_action=-1), 2), n_steps=2, **QUICK).learn(
        40
    )
    assert model._n_updates > 0
    one, many = space.sample(), model.env.reset()
    assert model.predict(one)[0].shape == ()
    assert model.q_values(one).shape == (2, 1, 3)
    greedy = model.q_values(many).mean(0).argmax(1) - 1
    for part in (model, model.policy, model.q_net):
        part.save(tmp_path / "part.zip")
        for actor in (part, type(part).load(tmp_path / "part.zip")):
            np.testing.assert_array_equal(actor.predict(many, deterministic=True)[0], greedy)
    assert model.q_net(model.policy.obs_to_tensor(many)[0]).shape == (2, 3)
    assert model.replay_buffer.sample(5).rewards.shape == (5, 1)


def test_each_environment_has_its_own_coin():
    model = DoubleDQN("MlpPolicy", make_vec_env(Counter, 8), 0, learning_starts=0, standardize=False, seed=0)
    model.exploration_schedule = lambda _: 0.1
    actions = model.learn(8_000).replay_buffer.actions[1:1000, :, 0]
    greedy, _ = model.predict(np.arange(1, 1000, dtype=np.float32)[:, None], deterministic=True)
    explored = actions != greedy[:, None]
    np.testing.assert_allclose(explored.mean(0), 0.05, atol=0.025)
    assert explored.any(1).mean() == pytest.approx(1 - 0.95**8, abs=0.05)


def test_evaluation_eps_replaces_the_training_rate():
    model = DoubleDQN("MlpPolicy", Noise(), evaluation_eps=0.3, seed=0)
    model.exploration_rate = 1.0
    obs = np.zeros((5_000, 3), np.float32)
    assert (model.predict(obs)[0] != model.q_values(obs[0]).argmax()).mean() == pytest.approx(0.2, abs=0.02)


def test_callbacks_progress_bar_and_tensorboard(tmp_path):
    model = DHDDQL("MlpPolicy", "CartPole-v1", tensorboard_log=str(tmp_path), **QUICK)
    evaluation = EvalCallback(make_vec_env("CartPole-v1"), eval_freq=100, best_model_save_path=tmp_path)
    model.learn(300, evaluation, log_interval=1, progress_bar=True)
    assert DHDDQL.load(tmp_path / "best_model").num_timesteps in (100, 200, 300)
    tags = EventAccumulator(str(tmp_path / "DHDDQL_1")).Reload().Tags()["scalars"]
    train = {f"train/{name}" for name in ("loss", "learning_rate", "q_mean", "td_error", "estimator_gap")}
    assert {"rollout/exploration_rate", "rollout/ep_rew_mean", "eval/mean_reward", "time/fps", *train} <= set(tags)


def test_a_progress_bar_leaves_a_callback_initialised_once():
    class Counting(Watch):
        def _init_callback(self):
            self.seen.append("initialised")

    DoubleDQN("MlpPolicy", Counter()).learn(
        4, callback := Counting(lambda model: model.num_timesteps), progress_bar=True
    )
    assert callback.seen == ["initialised", 1, 2, 3, 4]


def test_the_logged_figures():
    model = DNDDQL("MlpPolicy", Noise(), gamma=0, learning_rate=0, identical_init=False, **QUICK).learn(40)
    batch, _ = next(model.parts.replay.batches(1, 8))
    for _ in range(2):
        model.learner.update(batch)
    model.learner.log.record(model.logger)
    values = model.q_values(batch.observations.numpy()).reshape(2, 2, 8, 3)
    taken = np.array([values[k, k, np.arange(8), batch.actions[k]] for k in range(2)])
    first, second = model.q_net_target.values(batch.next_observations)
    logged = [model.logger.name_to_value[f"train/{name}"] for name in ("q_mean", "td_error", "estimator_gap")]
    expected = [taken.mean(), np.abs(taken - batch.rewards.numpy()).mean(), (first - second).abs().mean().item()]
    assert logged == pytest.approx(expected, abs=1e-5)


def test_a_callback_can_change_the_reward_before_it_is_stored():
    class Bonus(BaseCallback):
        def _on_step(self):
            self.locals["rewards"] += 2
            return True

    assert (stored(DoubleDQN("MlpPolicy", Counter()).learn(8, Bonus())).rewards == 3).all()


def test_parameters_move_between_models_and_stay_apart(tmp_path):
    source = Rainbow("MlpPolicy", Noise(), **QUICK).learn(60)
    source.save(tmp_path / "model")
    for parameters in (source.get_parameters(), str(tmp_path / "model")):
        target = Rainbow("MlpPolicy", Noise(), **QUICK | {"seed": 1})
        target.set_parameters(parameters)
        assert_same_weights(source, target)
        assert target.return_range == source.return_range
        moments = copy.deepcopy(source.policy.optimizer.state_dict()["state"])
        target.learn(60)
        th.testing.assert_close(source.policy.optimizer.state_dict()["state"], moments)


def test_a_copy_of_a_model_trains_on_by_itself():
    model = DNDDQL("MlpPolicy", Noise(), prioritized=True, **QUICK | {"buffer_size": 2_000}).learn(60)
    twin = copy.deepcopy(model)
    for each in (model, twin):
        each.learn(60, reset_num_timesteps=False)
    assert_same_weights(model, twin)


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"optimizer": "RMSprop", "optimizer_kwargs": {"eps": "1e-3"}}, th.optim.RMSprop),
        ({"optimizer": th.optim.Adafactor}, th.optim.Adafactor),
        ({"policy_kwargs": {"optimizer_class": th.optim.AdamW}}, th.optim.AdamW),
    ],
)
def test_optimizers_and_schedules(settings, kind):
    model = DoubleDQN(dqn.MlpPolicy, Noise(), lambda remaining: 0.01 + remaining, **settings, **QUICK).learn(40)
    assert type(model.policy.optimizer) is kind
    assert model.policy.optimizer.param_groups[0]["lr"] == 0.01


@pytest.mark.parametrize("space", [VECTOR, IMAGE, spaces.Dict({"a": VECTOR, "b": CHANNELS_LAST})], ids=policy_for)
def test_vec_normalize_stores_raw_values_and_samples_normalised_ones(space):
    """Random actions on equal seeds give the same transitions with and without it."""
    keys = {"norm_obs_keys": ["a"]} if isinstance(space, spaces.Dict) else {}
    settings = QUICK | {"learning_starts": 100, "policy_kwargs": {"normalize_images": space != IMAGE}}
    env = VecNormalize(make_vec_env(lambda: Noise(copy.deepcopy(space))), clip_obs=1e4, **keys)
    normalised = DoubleDQN(policy_for(space), env, **settings).learn(100)
    plain = DoubleDQN(policy_for(space), Noise(space), **settings).learn(100)
    for ours, expected in zip(stored(normalised), stored(plain), strict=True):
        th.testing.assert_close(ours, expected, check_dtype=False, atol=1e-2, rtol=0)

    batch, slots = next(normalised.parts.replay.batches(1, 16))
    raw = plain.replay_buffer.transitions(slots[0])
    np.testing.assert_allclose(batch.rewards.T, env.normalize_reward(raw.rewards.numpy()))
    obs, raw_obs = (batch.observations["a"], raw.observations["a"]) if keys else (batch.observations, raw.observations)
    statistics = env.obs_rms["a"] if keys else env.obs_rms
    np.testing.assert_allclose(obs, (raw_obs.numpy() - statistics.mean) / np.sqrt(statistics.var), atol=1e-4)


def test_vec_normalize_under_a_frame_stack_works_for_rewards_and_is_refused_for_observations():
    env = VecFrameStack(VecNormalize(make_vec_env(lambda: Counter(3)), norm_obs=False), 2)
    model = DoubleDQN("MlpPolicy", env, **QUICK).learn(40)
    assert stored(model).next_observations[:4].tolist() == [[0, 1], [1, 2], [2, 3], [0, 1]]
    with pytest.raises(ValueError, match="Apply VecNormalize last"):
        DoubleDQN("MlpPolicy", VecFrameStack(VecNormalize(make_vec_env(Counter)), 2))


def test_vec_normalize_on_channel_last_images():
    env = VecNormalize(VecTransposeImage(make_vec_env(lambda: Noise(CHANNELS_LAST))))
    assert DoubleDQN("CnnPolicy", env, policy_kwargs={"normalize_images": False}, **QUICK).learn(40)._n_updates


def test_a_wrong_policy_or_observation_is_named():
    with pytest.raises(ValueError, match="Use MlpPolicy"):
        DNDDQL("CnnPolicy", "CartPole-v1")
    with pytest.raises(ValueError, match="tuple"):
        DNDDQL("MlpPolicy", "CartPole-v1").predict(gym.make("CartPole-v1").reset())


def test_help_shows_the_options():
    assert ":param shared_layers:" in pydoc.plain(pydoc.render_doc(DNDDQL))


def test_importing_the_package_is_light():
    code = "import sys, sb3_double; print(sorted({'rl_zoo3', 'optuna', 'ale_py'} & set(sys.modules)))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == "[]"
    )


@pytest.mark.parametrize(
    ("kind", "hooks"),
    {
        ComposedDQN: "_setup_model _wrap_env _setup_learn _sample_action _store_transition _on_step "
        "_update_learning_rate collect_rollouts train "
        "dump_logs set_random_seed set_parameters",
        MlpPolicy: "_build _get_constructor_parameters make_q_net obs_to_tensor",
        QNetwork: "_predict _get_constructor_parameters make_features_extractor set_training_mode",
        ResumeCallback: "_init_callback _on_training_start _on_rollout_start _on_step",
    }.items(),
)
def test_sb3_still_has_the_methods_that_we_override(kind, hooks):
    """After a renaming, SB3 would call its own method and never ours."""
    stock = next(base for base in kind.__mro__ if base.__module__.startswith("stable_baselines3"))
    for name in hooks.split():
        ours, theirs = getattr(kind, name), getattr(stock, name)
        assert ours is not theirs
        assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters)


def test_callbacks_find_stock_dqns_locals_and_can_log_the_settings(tmp_path):
    class Logging(BaseCallback):
        def _on_step(self):
            names = "learning_rate", "gamma", "buffer_size", "batch_size", "exploration_fraction"
            self.logger.record("hparams", HParam({name: vars(self.model)[name] for name in names}, {"a": 0}), "stdout")
            return True

    ours, stock = Logging(), Logging()
    for agent, callback in ((DoubleDQN, ours), (DQN, stock)):
        agent("MlpPolicy", Counter(5), tensorboard_log=str(tmp_path)).learn(12, callback, log_interval=1)
    assert ours.locals.keys() >= stock.locals.keys()


def test_a_wrapper_that_skips_sb3s_constructor_can_be_measured():
    class LikeSuperSuits(VecCheckNan):
        def __getattr__(self, name):
            raise AttributeError(name)

    del (env := LikeSuperSuits(make_vec_env("CartPole-v1"))).class_attributes
    assert np.isfinite(sb3_double.measure_overestimation(DoubleDQN("MlpPolicy", env), n_episodes=1).bias)


def test_the_version():
    assert sb3_double.__version__ == tomllib.loads(PYPROJECT.read_text("utf-8"))["project"]["version"]
