"""Logged episodes: what the buffer makes of them, what is refused, and learning from them alone."""

from types import SimpleNamespace

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage
from tasks import DIALS, NESTED, QUICK, VECTOR, Chain, Counter, Noise, StopAt, Watch, assert_same_weights, stored

from sb3_double import DNDDQL, AutoDQN, DoubleDQN, ResumeCallback, SpacesOnly
from sb3_double.learning.conservative import conservative_penalty

PICTURE = spaces.Box(0, 255, (20, 20, 3), np.uint8)


def logged(env, n_episodes, rule=None):
    env.action_space.seed(0)
    for seed in range(n_episodes):
        obs, rows, done = [env.reset(seed=seed)[0]], [], False
        infos = [{"action_mask": env.legal_actions()}]
        while not done:
            action = rule(obs[-1]) if rule else env.action_space.sample()
            seen, *outcome, _ = env.step(action)
            obs, rows, done = [*obs, seen], [*rows, (action, *outcome)], any(outcome[1:])
            infos.append({"action_mask": env.legal_actions()})
        fields = dict(zip(("actions", "rewards", "terminations", "truncations"), zip(*rows, strict=True), strict=True))
        yield SimpleNamespace(observations=obs, infos=infos, **fields)


def numbered(lengths):
    """Each observation is unique. Even episodes terminate, and odd ones just stop."""
    for index, length in enumerate(lengths):
        flags = np.arange(length) == length - 1
        yield {
            "observations": 100.0 * index + np.arange(length + 1),
            "actions": np.arange(length) % 2,
            "rewards": 1.0 + np.arange(length),
            "terminations": flags & (index % 2 == 0),
            "truncations": np.zeros(length),
        }


@pytest.mark.parametrize(
    "options", [{}, {"prioritized": True, "partition": "episode"}, {"replay_buffer_class": NStepReplayBuffer}]
)
@pytest.mark.parametrize("n_envs", [1, 4, 64])
def test_windows_are_the_episodes_own(n_envs, options):
    lengths = [1, 7, 0, 2, 30, 1, 5]
    model = DNDDQL("MlpPolicy", make_vec_env(Counter, n_envs), n_steps=3, gamma=0.5, seed=0, **options)
    model.add_episodes(numbered(lengths))
    model.add_episodes([{name: np.array(x) for name, x in next(numbered(lengths)).items()}])
    batch, _ = next(model.parts.replay.batches(1, 2_000))
    rows = zip(*(field.flatten().tolist() for field in batch[:5]), strict=True)
    seen, n_short = set(), 0
    for obs, next_obs, action, reward, discount in set(rows):
        (episode, t), n = divmod(int(obs), 100), int(next_obs - obs)
        assert 1 <= n <= min(3, lengths[episode] - t) and action == t % 2
        assert reward == sum(0.5**i * (1 + t + i) for i in range(n))
        assert discount == (0 if t + n == lengths[episode] and episode % 2 == 0 else 0.5**n)
        seen, n_short = seen | {obs}, n_short + (n < min(3, lengths[episode] - t))
    assert len(seen) == sum(lengths)
    assert n_short <= 2 * (n_envs - 1) + 2 * (n_envs > 1)


@pytest.mark.parametrize("task", [{"space": PICTURE}, {"space": NESTED, "actions": DIALS}, {"first_action": 4}])
def test_a_log_is_stored_as_the_same_steps_are_online(task):
    def build(env):
        policy = "CnnPolicy" if task.get("space") is PICTURE else "MlpPolicy"
        return DoubleDQN(policy, env, action_masking=True, n_steps=2, **QUICK | {"learning_starts": 99})

    class Logging(gym.Wrapper):
        episodes = []

        def reset(self, **kwargs):
            obs, info = self.env.reset(**kwargs)
            self.episodes.append({"observations": [obs], "infos": [{"action_mask": self.env.action_masks()}]})
            return obs, info

        def step(self, action):
            obs, *outcome, info = self.env.step(action)
            names = "observations", "infos", "actions", "rewards", "terminations", "truncations"
            for name, value in zip(
                names, (obs, {"action_mask": self.env.action_masks()}, action, *outcome), strict=True
            ):
                self.episodes[-1].setdefault(name, []).append(value)
            return obs, *outcome, info

    online, offline = build(Logging(Noise(masked=True, **task))).learn(50), build(Noise(masked=True, **task))
    offline.add_episodes([episode for episode in Logging.episodes if "actions" in episode])
    th.testing.assert_close(stored(offline), stored(online), rtol=0, atol=0)
    for name in ("masks", "next_masks"):
        np.testing.assert_array_equal(*(each.replay_buffer.timeline.columns[name][:50] for each in (online, offline)))


def test_a_real_minari_dataset(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, episodes = gym.make("Blackjack-v1"), []
    env.legal_actions = lambda: None
    for each in logged(env, 30):
        fields = {name: list(value) for name, value in vars(each).items() if name not in ("infos", "observations")}
        episodes.append(EpisodeBuffer(observations=tuple(map(list, zip(*each.observations, strict=True))), **fields))
    with pytest.warns(UserWarning, match="None"):  # of the author and the like
        minari.create_dataset_from_buffers("cards-v0", episodes, env=env)
    dataset = minari.load_dataset("cards-v0")
    model = DoubleDQN("MlpPolicy", dataset)
    model.add_episodes(dataset)
    assert stored(model).observations["0"].flatten().tolist() == [x for e in episodes for x in e.observations[0][:-1]]
    assert model.learn_offline(20)._n_updates == 20
    with pytest.raises(ValueError, match="knows only its spaces"):
        model.learn(10)


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("observations", np.zeros((3, 3)), "observations has 3 entries, not 4. The last observation"),
        ("observations", np.zeros((4, 2)), r"observations has entries of shape \(2,\)"),
        ("observations", [[0, 0, 0], [0, 0], [0], [0]], "observations has entries of different shapes"),
        ("observations", np.eye(4, 3)[::-1] * 2, r"observations\[1\] is not in Box"),
        ("actions", [0, 3, 0], r"actions\[1\] is not in Discrete\(3\): it is 3"),
        ("actions", [0, 1, 0.5], r"actions\[2\] is not in"),
        ("actions", ["a", "b", "c"], "actions must hold numbers"),
        ("rewards", [0, np.nan, 0], r"rewards\[1\]"),
        ("rewards", [0, 0, 1e39], r"rewards\[2\]"),
        ("rewards", 1.0, "rewards must have an entry for each step"),
        ("terminations", [True, False, False], r"terminations\[0\] is true, but the episode goes on"),
        ("truncations", None, "has no truncations"),
        ("infos", {}, "needs an 'action_mask'"),
        ("infos", {"action_mask": 1 - np.eye(4, 3)}, r"actions\[0\] is forbidden by its mask"),
    ],
)
def test_data_that_does_not_fit_is_refused_by_episode_and_field(field, value, reason):
    good = {"observations": np.zeros((4, 3)), "infos": {"action_mask": np.ones((4, 3))}}
    good |= dict.fromkeys(("actions", "rewards", "terminations", "truncations"), (0, 0, 0))
    bad = {name: each for name, each in (good | {field: value}).items() if each is not None}
    model = DoubleDQN("MlpPolicy", SpacesOnly(VECTOR, spaces.Discrete(3)), action_masking=True)
    with pytest.raises(ValueError, match=f"Episode 40:? .*{reason}"):
        model.add_episodes([good] * 40 + [bad] + [good] * 40)
    assert model.replay_buffer.size() == 0


def test_an_unset_buffer_keeps_the_whole_log_and_a_given_one_refuses():
    given = DoubleDQN("MlpPolicy", Counter(), buffer_size=20)
    given.add_episodes(numbered([10]))
    with pytest.raises(ValueError, match=r"no room from episode 1 on.*buffer_size=22"):
        given.add_episodes(numbered([6, 6]))
    assert given.replay_buffer.size() == 10
    unset = DoubleDQN("MlpPolicy", Counter(), learning_starts=10**6).learn(32)
    unset.add_episodes(numbered([150_000]))
    assert unset.learn(32).replay_buffer.size() == 150_064


def test_vec_normalize_learns_from_the_log():
    model = DoubleDQN("MlpPolicy", env := VecNormalize(make_vec_env(Counter), gamma=0.5))
    model.add_episodes(numbered([3, 1]))
    assert env.obs_rms.mean == pytest.approx(np.mean([0, 1, 2, 3, 100, 101]), rel=1e-3)
    assert env.ret_rms.mean == pytest.approx(np.mean([1, 2.5, 4.25, 1]), rel=1e-3)


def test_a_broad_log_gives_the_optimal_values():
    model = DNDDQL("MlpPolicy", Chain(), gamma=Chain.GAMMA, conservative=0, batch_size=256, seed=0)
    model.add_episodes(logged(Chain(), 5_000))
    values = model.learn_offline(1_500).q_values(np.arange(3)).mean(0)
    np.testing.assert_allclose(values, Chain().optimal_values(), atol=0.1)


@pytest.mark.parametrize("returns", [{}, {"n_atoms": 21}, {"n_quantiles": 5}])
def test_a_narrow_log_is_followed_offline_and_from_the_first_step_online(returns):
    class Costly(Chain):  # so that an action that was never tried looks best
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, reward - 2, *rest

    model = DoubleDQN("MlpPolicy", Costly(), gamma=Chain.GAMMA, seed=0, **returns)
    model.add_episodes(logged(Costly(), 100, lambda state: state % 2))
    assert model.learn_offline(300).predict(np.arange(3), deterministic=True)[0].tolist() == [0, 1, 0]
    n_logged = model.replay_buffer.size()
    online = stored(model.learn(60))
    assert (online.actions == online.observations % 2)[n_logged:].float().mean() > 0.85


def drifting(n_episodes, length, step_size, rng):
    """Action 1 is rare, and pays twice as much. Neither moves the observation."""
    for _ in range(n_episodes):
        actions, flags = (rng.random(length) < 0.1).astype(int), np.zeros(length)
        observations = (rng.random(3) + step_size * rng.normal(size=(length + 1, 3)).cumsum(0)) % 1
        fields = {"observations": observations, "actions": actions, "rewards": 1.0 + actions}
        yield fields | {"terminations": flags, "truncations": flags}


@pytest.mark.parametrize(("gamma", "weight"), [(0.99, 0.3), (1.0, 0.3), (0.96, 0.3 / 8), (0.0, 0.002)])
def test_on_a_thin_log_the_unset_penalty_grows_with_the_horizon(gamma, weight):
    def trained(**settings):
        model = DoubleDQN("MlpPolicy", SpacesOnly(VECTOR, spaces.Discrete(2)), gamma=gamma, seed=0, **settings)
        model.add_episodes(drifting(50, 20, 1e-3, np.random.default_rng(0)))
        return model.learn_offline(5)

    assert_same_weights(trained(), trained(conservative=weight), atol=1e-5)


def test_a_rare_action_wins_where_the_log_shows_it_often_enough():
    model, rng = AutoDQN("MlpPolicy", SpacesOnly(VECTOR, spaces.Discrete(2)), seed=0), np.random.default_rng(0)
    model.add_episodes(drifting(200, 50, 1.0, rng))
    assert model.learn_offline(2_500).predict(rng.random((200, 3)), deterministic=True)[0].mean() > 0.9


@pytest.mark.parametrize("n_updates", [None, 3_000])
def test_held_out_rows_keep_noise_from_being_learned(n_updates, tmp_path):
    rng = np.random.default_rng(0)
    seen, actions, rewards = rng.random((600, 3)), rng.integers(2, size=600), rng.normal(size=600)
    table = pd.DataFrame({"obs": list(seen), "action": actions, "reward": rewards, "terminated": True})

    def build():
        model = DoubleDQN("MlpPolicy", SpacesOnly(VECTOR, spaces.Discrete(2)), seed=0)
        model.add_episodes(table)
        return model

    model = build().learn_offline(n_updates)
    assert model.num_timesteps == n_updates if n_updates else model.num_timesteps < 2_000
    assert model.action_value(seen, actions).std() < 0.4  # the true values are all 0
    if n_updates is None:
        build().learn_offline(callback=[ResumeCallback(tmp_path / "run"), StopAt(350)])
        resumed = DoubleDQN.load_checkpoint(tmp_path / "run", SpacesOnly(VECTOR, spaces.Discrete(2)))
        assert_same_weights(resumed.learn_offline(reset_num_timesteps=False), model)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_online_only_the_logs_rows_keep_their_penalty(n_envs):
    model = DoubleDQN("MlpPolicy", make_vec_env(lambda: Counter(20), n_envs), buffer_size=60, seed=0)
    model.add_episodes(each | {"observations": -1 - each["observations"]} for each in numbered([40]))
    batch, _ = next(model.learn_offline(5).learn(36).training_batches(1, 500))
    assert th.equal(batch.is_logged.flatten() > 0, batch.observations.flatten() < 0) and batch.is_logged.any()
    penalty = conservative_penalty(model.learner.step_for(batch))
    assert th.equal(penalty > 0, batch.is_logged > 0) and model.learner.loss.conservative > 0


@pytest.mark.parametrize(("given", "longest_hold"), [({}, 1), ({"longest_hold": 100}, 100)])
def test_a_plant_meets_no_held_actions_after_offline_learning_unless_asked(given, longest_hold):
    model = AutoDQN("MlpPolicy", Chain(), **given)
    model.add_episodes(logged(Chain(), 20, lambda state: state % 2))
    assert model.learn_offline(5).learn(10).longest_hold == longest_hold


def test_callbacks_checkpoints_and_schedules(tmp_path):
    def build():
        model = DNDDQL("MlpPolicy", make_vec_env(Noise, 3), prioritized=True, target_update_interval=30, seed=0)
        model.add_episodes(logged(Noise(), 20))
        return model

    watch = Watch(lambda model: (model.current_beta, model.q_net_target.head.hidden[0].bias.sum().item()))
    evaluation = EvalCallback(make_vec_env(Noise), eval_freq=50, n_eval_episodes=1, log_path=tmp_path, verbose=0)
    whole = build().learn_offline(100, [watch, evaluation, CheckpointCallback(50, tmp_path)], progress_bar=True)
    betas, targets = np.array(watch.seen).T
    np.testing.assert_allclose(betas, np.linspace(0.406, 1, 100))
    assert (np.flatnonzero(np.diff(targets)) + 2).tolist() == [30, 60, 90]
    assert evaluation.evaluations_timesteps == [50, 100] and (tmp_path / "rl_model_100_steps.zip").exists()
    assert whole.policy.optimizer.param_groups[0]["lr"] < 0.9 * whole.settings.learning_rate

    build().learn_offline(100, [ResumeCallback(tmp_path / "run"), StopAt(40)])
    resumed = DNDDQL.load_checkpoint(tmp_path / "run", make_vec_env(Noise, 3))
    assert_same_weights(resumed.learn_offline(resumed.remaining_timesteps, reset_num_timesteps=False), whole)


def test_a_model_without_an_environment_needs_data(tmp_path):
    DoubleDQN("MlpPolicy", Counter()).save(tmp_path / "model")
    model = DoubleDQN.load(tmp_path / "model")
    with pytest.raises(ValueError, match="Call add_episodes"):
        model.learn_offline(5)
    model.add_episodes(numbered([3]))
    assert model.learn_offline(50, progress_bar=True)._n_updates == 50 and model.env is None


def test_learn_does_not_take_an_interrupted_offline_run_for_its_own():
    model = DoubleDQN("MlpPolicy", Counter())
    model.add_episodes(numbered([30]))
    model.learn_offline(200, StopAt(10))
    model.learn(model.remaining_timesteps, watch := Watch(lambda m: m.exploration_rate), reset_num_timesteps=False)
    assert set(watch.seen) == {0.05} and model.settings.learning_rate == 1e-4


def test_a_stock_buffer_has_room_beside_the_log():
    model = DoubleDQN("MlpPolicy", Counter(), replay_buffer_class=NStepReplayBuffer, learning_starts=10**6)
    model.replay_buffer = model.parts.replay.make_buffer(50)
    model.add_episodes(numbered([60]))
    assert model.learn(40).replay_buffer.size() == 100


def test_without_its_environment_a_model_still_learns_from_normalised_pictures(tmp_path):
    def make_env():
        return VecNormalize(VecTransposeImage(make_vec_env(lambda: Noise(PICTURE))))

    DoubleDQN("CnnPolicy", make_env(), **QUICK).learn(8).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="expects observations from VecNormalize"):
        alone = DoubleDQN.load(tmp_path / "model")
    wrapped, episodes = DoubleDQN.load(tmp_path / "model", make_env()), list(logged(Noise(PICTURE), 2))
    for model in (alone, wrapped):
        model.add_episodes(episodes)
        model.learn_offline(2, CheckpointCallback(2, tmp_path))
        assert DoubleDQN.load(tmp_path / "rl_model_2_steps", None).parts.collector.inputs["space"] == PICTURE
    assert_same_weights(alone, wrapped)
