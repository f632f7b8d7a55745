"""Agents with memory, against slow loops over whole episodes and against exact values."""

import itertools
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tasks import DIALS, DICT, GRID, IMAGE, QUICK, SMALL_NETWORK, TEXTBOOK, VECTOR, Noise, policy_for, scramble

from sb3_double import AutoDQN, ComposedDQN, DoubleDQN, SpacesOnly, playing
from sb3_double.replay.buffer import Terms

KINDS = "summary", "gru", "both"
MIXED = spaces.Dict(index=spaces.Discrete(4, start=2), vector=VECTOR)


def build(memory, space=VECTOR, n_envs=1, agent=DoubleDQN, actions=None, **options):
    env = make_vec_env(Noise, n_envs, env_kwargs={"space": space, "actions": actions})
    return agent(policy_for(space), env, memory=memory, **QUICK | {"policy_kwargs": SMALL_NETWORK} | options)


def play(model, observations, actions=None):
    """The memory that the network reads at each step of one episode, by the public interface."""
    state, seen = None, []
    for index, obs in enumerate(observations):
        seen.append((obs, state))
        _, state = model.predict(obs, state, [index == 0], deterministic=True)
        if actions is not None and index < len(actions):
            state = model.parts.actor.having_taken(actions[index], state)
    return seen


def episodes_of(model, env=0):
    """Each stored episode's slots, oldest first."""
    timeline = model.replay_buffer.timeline
    slots = timeline.newest(timeline.size)[env :: timeline.n_envs]
    return [part for part in np.split(slots, timeline.ends[slots].nonzero()[0] + 1) if len(part)]


def test_summary_equals_a_slow_loop():
    model, rng = build("summary", MIXED, **TEXTBOOK), np.random.default_rng(0)
    state, steps, action = None, [], None
    for time in range(80):
        obs = {"index": rng.integers(2, 6), "vector": rng.normal(size=3).astype("f4")}
        steps.append(np.r_[np.eye(4)[obs["index"] - 2], obs["vector"], np.arange(3) == action])
        action, state = model.predict(obs, state, [time == 0])
        recent = [steps[max(time - lag, 0)] for lag in range(4)]
        means = [steps[0]] * 3
        for step in steps:
            means = [mean + rate * (step - mean) for mean, rate in zip(means, (1 / 4, 1 / 16, 1 / 64), strict=True)]
        wanted = np.array([*recent, steps[0], *means, np.sum(steps, 0)])
        wanted[1:4, 4:7] -= np.array(recent)[:3, 4:7]  # quantities count by their changes
        gains = np.r_[np.ones(7), np.full(3, 3**-0.5)] / 4  # the three actions count as one number
        features = model.q_net.recalled(th.from_numpy(state[0])).summary.view(9, 10)
        np.testing.assert_allclose(np.sinh(features.numpy() / gains), wanted, atol=1e-4)


def test_core_is_torchs_gru():
    core, cell = build("gru").q_net.recall.core, th.nn.GRUCell(64, 64)
    inputs, hidden = th.randn(1, 5, 6), th.randn(1, 5, 64)
    weights = core.gates.weight[0], 0.3 * core.recurrent[0].T, core.gates.bias[0, :, 0], th.zeros(192)
    cell.load_state_dict(dict(zip(cell.state_dict(), weights, strict=True)))
    embedded = th.nn.functional.layer_norm(core.embedding(inputs), [64]).relu()
    th.testing.assert_close(core(inputs, hidden)[0], cell(embedded[0], hidden[0]))


@pytest.mark.parametrize("memory", KINDS)
@pytest.mark.parametrize(
    "options", [{}, {"n_estimators": 2, "prioritized": True}, {"n_estimators": 2, "shared_layers": 1}]
)
def test_learning_sees_what_a_loop_over_whole_episodes_sees(memory, options):
    """Across the ends of episodes, a forced reset and the seam of a buffer that has wrapped round."""
    model = build(memory, n_envs=2, n_steps=3, learning_rate=0, tau=0, buffer_size=120, **TEXTBOOK, **options)
    scramble(model)
    model.q_net_target.load_state_dict(model.q_net.state_dict())
    present = {}

    def note_episodes():
        timeline = model.replay_buffer.timeline
        for slots in episodes_of(model, 0) + episodes_of(model, 1):
            if timeline.memories[slots[0], 0] == 1:  # its start is still there
                store = timeline.stores[""]
                seen = play(model, [*store.before[slots], store.after[slots[-1]]], timeline.actions[slots])
                values = [model.q_values(*step)[:, 0] for step in seen]
                present.update(zip((obs.tobytes() for obs, _ in seen), values, strict=True))

    for _ in range(2):
        model.learn(100)
        note_episodes()
    for batch, _ in model.parts.replay.batches(6, 40):
        step, count = model.learner.step_for(batch), model.n_estimators
        pairs = (batch.observations, step.q_values), (batch.observations, step.target_q_values)
        for rows, values in (*pairs, (batch.next_observations, step.next_q_values)):
            for k, minibatch in enumerate(rows.numpy().reshape(count, 40, 3)):
                wanted = [present[row.tobytes()][k] for row in minibatch]
                np.testing.assert_allclose(values[k].detach(), wanted, rtol=1e-3, atol=1e-4)


def test_windows_cover_all_steps_alike():
    model = build("gru", n_envs=2, buffer_size=60, learning_starts=1000).learn(84)
    terms = Terms(n_steps=3, memory=model.parts.replay.memory, window=8)
    slots = np.array([slots for _, slots in model.replay_buffer.batches(1500, 30, np.random.default_rng(0), terms)])
    assert slots.shape == (1500, 1, 30)
    np.testing.assert_allclose(np.bincount(slots.ravel()), 750, rtol=0.15)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_logs_and_buffers_without_memory_get_the_summary_that_acting_had(n_envs, tmp_path):
    source = build("summary", actions=DIALS, learning_starts=1000).learn(100)
    timeline, store = source.replay_buffer.timeline, source.replay_buffer.timeline.stores[""]
    wanted = {row.tobytes(): memory for row, memory in zip(store.before[:100], timeline.memories, strict=False)}
    log = [
        {
            "observations": [*store.before[slots], store.after[slots[-1]]],
            **{"actions": timeline.actions[slots], "rewards": timeline.rewards[slots]},
            **{"terminations": timeline.terminated[slots], "truncations": np.zeros(len(slots), bool)},
        }
        for slots in episodes_of(source)
    ]
    build(False, actions=DIALS, learning_starts=1000).learn(100).save_replay_buffer(tmp_path / "plain")
    from_log, from_file = build("summary", n_envs=n_envs, actions=DIALS), build("summary", actions=DIALS)
    from_log.add_episodes(log)
    from_file.load_replay_buffer(tmp_path / "plain")
    for model in (from_log, from_file):
        batch, _ = next(model.parts.replay.batches(1, 500))
        np.testing.assert_array_equal(batch.memories, [wanted[row.tobytes()] for row in batch.observations.numpy()])


class Signpost(gym.Env):
    """A sign shows a side, and is right 4 times in 5. Three steps later the right turn pays 1."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = int(self.np_random.integers(2)), 0
        return self.sign, {}

    def step(self, action):
        self.t += 1
        chance = 0.8 if action == self.sign else 0.2
        return 2 + (self.t >= 3), chance * (self.t == 4), self.t == 4, False, {}


@pytest.mark.parametrize("memory", ["summary", "gru"])
def test_converges_to_the_exact_values_of_a_task_with_hidden_state(memory):
    options = {"batch_size": 64, "updates_per_step": 0.25} | ({"memory_window": 8} if memory == "gru" else {})
    model = DoubleDQN("MlpPolicy", Signpost(), memory=memory, gamma=0.9, seed=0, **options).learn(4000)
    for sign in (0, 1):
        values = [model.q_values(*step)[0, 0] for step in play(model, [sign, 2, 2, 3])]
        wanted = [[0.8 * 0.9**left] * 2 for left in (3, 2, 1)] + [np.where(np.arange(2) == sign, 0.8, 0.2)]
        np.testing.assert_allclose(values, wanted, atol=0.03)
    with warnings.catch_warnings(action="error"):
        assert evaluate_policy(model, make_vec_env(Signpost, 3), 12)[0] == pytest.approx(0.8)


@pytest.mark.parametrize("memory", KINDS)
def test_episode_start_clears_only_its_own_row(memory):
    model, rows = build(memory), np.random.default_rng(0).normal(size=(2, 2, 3)).astype("f4")
    _, state = model.predict(rows[0], deterministic=True)
    before = state[0].copy()
    mixed = model.q_values(rows[1], state, [True, False])
    np.testing.assert_allclose(mixed[:, 0], model.q_values(rows[1])[:, 0], atol=1e-6)
    np.testing.assert_allclose(mixed[:, 1], model.q_values(rows[1], state)[:, 1], atol=1e-6)
    assert not np.allclose(mixed[:, 1], model.q_values(rows[1])[:, 1], atol=1e-4)
    np.testing.assert_array_equal(state[0], before)


def test_an_evaluation_that_explores_leaves_the_action_taken_in_the_memory():
    model = build(True)
    turns = playing.play(model, model.get_env(), explore=lambda actions, _: (actions + 1) % 3)
    for turn in itertools.islice(turns, 10):
        assert turn.state[0][:, model.parts.actor.memory.action] == turn.actions + 1


def test_a_dropped_or_foreign_state_is_loud():
    model, obs = build(True), np.zeros(3, "f4")
    with warnings.catch_warnings(action="error"):
        _, state = model.predict(obs)
        model.predict(obs, state)
        model.predict(obs)
        model.predict(obs, episode_start=True)
        model.predict(obs)
    with pytest.warns(UserWarning, match="got no state again"):
        model.predict(obs)
    with pytest.raises(ValueError, match="state must be what"):
        model.predict(np.zeros((2, 3), "f4"), state)
    with pytest.raises(ValueError, match="has memory"):
        model.policy.predict(obs)


@pytest.mark.parametrize(
    ("space", "has_summary", "has_core"),
    [
        (VECTOR, True, False),
        (GRID, True, True),
        (IMAGE, False, True),
        (DICT, True, True),
        (spaces.Discrete(500), False, True),
    ],
)
def test_true_picks_by_the_observation(space, has_summary, has_core):
    network = build(True, space, agent=AutoDQN).learn(60).q_net.recall
    assert (network.summary is not None, network.core is not None) == (has_summary, has_core)


def test_a_picture_is_stored_once_and_a_summary_once():
    sizes = [
        build(memory, DICT).learn(30).replay_buffer.timeline.bytes_per_transition(0) for memory in (False, "summary")
    ]
    # Five steps of 3 readings and 2 classes, four running values of 3 readings and 7 classes, the time and the action
    assert sizes[1] - sizes[0] == 4 * (5 * 5 + 4 * 10 + 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "summary", "space": IMAGE}, "whole pictures"),
        ({"memory": "gru", "n_estimators": 2, "partition": "episode"}, "partition"),
        ({"memory": "gru", "gamma_candidates": [0.5, 0.9]}, "rivals"),
        ({"memory": "summary", "memory_window": 8}, "needs no windows"),
        ({"memory": True, "replay_buffer_class": ReplayBuffer}, "default buffer"),
        ({"memory": "gru", "memory_window": 9}, "cannot hold"),
        ({"memory": "lstm"}, "memory must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        build(**options)


@pytest.mark.parametrize("memory", KINDS)
def test_the_fast_path_gives_the_plain_gradients(memory):
    fast, plain = (build(memory, MIXED, n_steps=2, optimizer="sgd", eager=eager).learn(80) for eager in (False, True))
    assert fast.learner.shortcuts.recorded_gradients.recordings and fast.learner.shortcuts.recorded_scores.recordings
    th.testing.assert_close(fast.policy.state_dict(), plain.policy.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=pytest.mark.slow)])
def test_an_exported_graph_takes_and_returns_the_state(suffix, tmp_path):
    model, path = build("both", MIXED).learn(80), tmp_path / f"policy{suffix}"
    model.export(path)
    if suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        run = lambda **inputs: session.run(["action", "next_state"], inputs)  # noqa: E731
    else:
        module = th.export.load(path).module()

        def run(**inputs):
            answer = module(**{name: th.as_tensor(array) for name, array in inputs.items()})
            return answer["action"].numpy(), answer["next_state"].numpy()

    state, exported = None, model.parts.actor.memory.blank(1)
    for seed in range(8):
        obs = {"index": np.array([2 + seed % 4]), "vector": np.random.default_rng(seed).random((1, 3), "f4")}
        action, state = model.predict(obs, state, deterministic=True)
        exported_action, exported = run(**obs, state=exported)
        assert action == exported_action
        np.testing.assert_allclose(exported, state[0], atol=1e-5)


@pytest.mark.slow
def test_learns_the_sign_from_a_log():
    rng, log = np.random.default_rng(0), []
    for sign in rng.integers(2, size=200):
        actions = rng.integers(2, size=4)
        episode = {"observations": [sign, 2, 2, 3, 3], "actions": actions, "rewards": [0, 0, 0, actions[3] == sign]}
        log.append(episode | {"terminations": [0, 0, 0, 1], "truncations": [0] * 4})
    for memory in ("summary", "gru"):
        env = SpacesOnly(Signpost.observation_space, Signpost.action_space)
        model = ComposedDQN("MlpPolicy", env, memory=memory, batch_size=32, seed=0)
        model.add_episodes(log)
        assert evaluate_policy(model.learn_offline(400), make_vec_env(Signpost), 8)[0] == pytest.approx(0.8)
