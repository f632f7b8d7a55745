"""Continuous, mixed and coupled actions, against tables of all joint actions and against exact values."""

import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from tasks import DIALS, QUICK, SMALL_NETWORK, VECTOR, Noise, scramble

from sb3_double import DNDDQL, AutoDQN, DoubleDQN, SpacesOnly
from sb3_double.learning.actions import ActionLayout
from sb3_double.learning.dials import Dials
from sb3_double.learning.exploration import nudged
from sb3_double.presets import AGENTS

MIXED = spaces.Dict(
    machine=spaces.Discrete(3, start=1),
    settings=spaces.Tuple([spaces.Box(np.float32([0, -5]), np.float32([1000, -1])), spaces.MultiBinary(2)]),
)
SPACES = [
    spaces.Box(-2, 2, (1,)),
    spaces.Box(0.1, 0.7, (2, 3), np.float64),
    spaces.Box(-1, 1, ()),
    spaces.Box(np.array([0, -20]), np.array([3, 20]), dtype=np.int16),
    spaces.Box(np.float32([0, 4]), np.float32([1, 4])),
    spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
    MIXED,
]
OBS = np.zeros(3, "f4")


class Strict(Noise):
    """Fails on an action that is not in its space, or that its mask forbids."""

    def __init__(self, space, mask=None):
        super().__init__()
        self.action_space = space
        if mask:
            self.action_masks = lambda: mask

    def step(self, action):
        assert self.action_space.contains(np.asarray(action) if self.action_space.shape == () else action)
        if hasattr(self, "action_masks"):
            assert action["machine"] != 2 and action["settings"][1][0] == 1
        return self._observe(), self.np_random.random(), self.np_random.random() < 0.1, False, {}


def small(agent, env, **options):
    return agent("MlpPolicy", env, **QUICK | {"policy_kwargs": SMALL_NETWORK} | options)


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("options", [{}, {"memory": "both"}, {"replay_buffer_class": ReplayBuffer}], ids=str)
def test_environments_predict_and_files_speak_the_users_actions(space, options, tmp_path):
    env = make_vec_env(lambda: Strict(space), 2)
    small(AutoDQN, env, **options).learn(60).save_checkpoint(tmp_path / "run")
    model = AutoDQN.load_checkpoint(tmp_path / "run", env).learn(20, reset_num_timesteps=False)
    action, _ = model.predict(OBS, deterministic=True)
    assert space.contains(action)
    assert model.action_value(OBS, action)[0, 0] == pytest.approx(model.q_values(OBS).max(), abs=1e-4)
    assert evaluate_policy(model, env, 2)[0] > 0


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_takes_a_mixed_action_with_masks(name):
    mask = {"machine": np.int8([1, 0, 1]), "settings": (None, np.int8([1, 2]))}
    model = small(AGENTS[name], Strict(MIXED, mask), longest_hold=3).learn(50)
    flat = [1, 0, 0, 0, 1, 1, 0]
    for masks in (flat, {"machine": [1, 0, 0], "settings": (None, [1, 0])}):
        action, _ = model.predict(OBS, action_masks=masks)
        assert (action["machine"], *action["settings"][1]) == (1, 1, 0)


def test_positions_are_even_and_an_action_counts_as_the_nearest():
    dials = Dials(MIXED, bins=[5, 3])
    assert dials.sizes.tolist() == [3, 5, 3, 2, 2]
    positions = np.array([*np.ndindex(*dials.sizes)])
    actions = dials.actions_of(positions)
    np.testing.assert_array_equal(dials.positions_of(actions), positions)
    speeds = {tuple(action["settings"][0].tolist()) for action in actions}
    assert speeds == set(itertools.product([0, 250, 500, 750, 1000], [-5, -3, -1]))
    assert dials.positions_of({"machine": 3, "settings": ([374, -1.9], [1, 0])}).tolist() == [[2, 1, 2, 1, 0]]
    assert Dials(SPACES[3]).sizes.tolist() == [4, 41]


def episode_of(actions):
    return {"observations": np.zeros((3, 3)), "actions": actions, "rewards": [0, 1]} | dict.fromkeys(
        ("terminations", "truncations"), (0, 0)
    )


STEPS = [{"machine": 3, "settings": ([374, -1.9], [1, 0])}, {"machine": 1, "settings": ([1000, -5], [0, 0])}]
TABLE = {"obs": [OBS] * 2, "next_obs": [OBS] * 2, "reward": [0, 1], "terminated": [0, 0], "action_machine": [3, 1]}


@pytest.mark.parametrize(
    "log",
    [
        [episode_of(STEPS)],
        [episode_of({"machine": [3, 1], "settings": ([[374, -1.9], [1000, -5]], [[1, 0], [0, 0]])})],
        pd.DataFrame(TABLE | {"settings/0": ["[374, -1.9]", "[1000, -5]"], "action settings 1": [[1, 0], [0, 0]]}),
        pd.DataFrame(TABLE).drop(columns="action_machine").assign(action=STEPS),
        [episode_of([STEPS[0], {"machine": 1, "settings": ([1001, -5.1], [0, 0])}])],
    ],
)
def test_logs_hold_the_users_actions(log):
    model = small(DoubleDQN, SpacesOnly(VECTOR, MIXED), bins=[5, 3])
    model.add_episodes(log)
    assert model.replay_buffer.actions[:2, 0].tolist() == [[2, 1, 2, 1, 0], [0, 4, 0, 0, 0]]
    with pytest.raises(ValueError, match=r"Episode 0: actions\['settings/0'\]\[1\] is not in"):
        model.add_episodes([episode_of([STEPS[0], {"machine": 1, "settings": ([1100, -5], [0, 0])}])])
    assert MIXED.contains(model.learn_offline(3).predict(OBS)[0])


@pytest.mark.parametrize("suffix", [".pt2", pytest.param(".onnx", marks=pytest.mark.slow)])
def test_an_exported_graph_has_an_output_for_each_part(suffix, tmp_path):
    model = small(DNDDQL, Strict(MIXED, {"machine": [1, 0, 1], "settings": (None, [1, 2])})).learn(50)
    model.export(path := tmp_path / f"policy{suffix}")
    names, mask = ["action/machine", "action/settings/0", "action/settings/1"], np.array([[0, 1, 0, 1, 1, 1, 0]], bool)
    if suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        found = session.run(names, {"observation": OBS[None], "action_mask": mask})
    else:
        answer = th.export.load(path).module()(th.zeros(1, 3), action_mask=th.from_numpy(mask))
        found = [answer[name].numpy() for name in names]
    wanted, _ = model.predict(OBS, deterministic=True, action_masks=mask)
    assert MIXED.contains({"machine": found[0][0], "settings": (found[1][0], found[2][0])})
    np.testing.assert_equal([part[0] for part in found], [wanted["machine"], *wanted["settings"]])


JOINT = np.array([*np.ndindex(2, 4, 3)])


def slow_chain(network, obs, mask):
    """`[estimators, joint actions]`, by the formula, one dial and one action at a time."""
    made, chain, table = network.run_on(obs[None]), network.readout, []
    for k, action in itertools.product(range(network.n_estimators), JOINT):
        raw, context = made.raw[k, 0, :, 0], chain.context(made.features)[k, 0]
        value, alone = raw.mean(), (raw - raw.mean()).view(3, 4) / 3
        for dial, legal in enumerate(np.split(mask, [2, 6])):
            own = alone[dial] + (context + chain.start[k, dial, 0]).relu() @ chain.output[k, dial] / 3
            value = value + alone[dial, : len(legal)][legal].max() + own[action[dial]] - own[: len(legal)][legal].max()
            context = context + chain.embedding[k, dial, action[dial]]
        table.append(value)
    return th.stack(table).view(-1, 24) * network.returns.unit_size


def is_legal(mask):
    return mask[JOINT + np.array([0, 2, 6])].all(1)


@pytest.mark.parametrize(
    ("agent", "options"), [(DoubleDQN, {"dueling": True}), (DNDDQL, {}), (DNDDQL, {"target_rule": "own"})]
)
def test_a_chains_update_is_double_q_learning_over_all_joint_actions(agent, options):
    model = small(agent, Noise(actions=DIALS, masked=True), branching=True, max_grad_norm=1e9, **options).learn(60)
    scramble(model)
    batch, _ = next(model.parts.replay.batches(1, 5))
    networks, count, loss = {"online": model.q_net, "target": model.q_net_target}, model.n_estimators, 0
    for k, b in itertools.product(range(count), range(5)):
        next_mask, mask = batch.next_masks[row := k * 5 + b].numpy(), batch.masks[row].numpy()
        selector, evaluator = (
            slow_chain(networks[name], batch.next_observations[row], next_mask).detach()[:, is_legal(next_mask)]
            for name in (model.selector, model.evaluator)
        )
        target = (
            batch.rewards[k, b]
            + batch.discounts[k, b] * evaluator[(k + (model.target_rule == "double")) % count, selector[k].argmax()]
        )
        taken = slow_chain(model.q_net, batch.observations[row], mask)[k, (batch.actions[k, b].numpy() == JOINT).all(1)]
        loss += ((taken[0] - target) / model.q_net.returns.unit_size) ** 2 / 5
    expected = th.autograd.grad(loss, weights := list(model.q_net.parameters()))
    model.learner.update(batch)
    th.testing.assert_close([weight.grad for weight in weights], list(expected), rtol=2e-3, atol=2e-5)


@pytest.mark.parametrize("returns", [{}, {"n_quantiles": 3}, {"n_atoms": 7}], ids=str)
def test_choosing_dial_by_dial_finds_the_best_legal_joint_action(returns):
    model = small(DoubleDQN, Noise(actions=DIALS, masked=True), branching=True, **returns).learn(60)
    scramble(model)
    batch, _ = next(model.parts.replay.batches(1, 20))
    step = model.learner.step_for(batch)
    for obs, mask in zip(batch.observations.numpy(), batch.masks.numpy(), strict=True):
        legal = JOINT[is_legal(mask)] + DIALS.start
        table = model.action_value(obs, legal, action_masks=mask)[0]
        action, _ = model.predict(obs, deterministic=True, action_masks=mask)
        assert table[(legal == action).all(1)] == pytest.approx(table.max(), abs=1e-6)
        first = [table[legal[:, 0] == position].max() for position in np.unique(legal[:, 0])]
        np.testing.assert_allclose(model.q_values(obs, action_masks=mask)[0, 0, :2][mask[:2]], first, atol=1e-4)
    if "n_atoms" not in returns:
        th.testing.assert_close(step.taken(step.q_values), step.q_taken, atol=1e-4, rtol=1e-4)
        selected = model.q_net.layout.on(step.rewards.device).best(step.selector_values)
        th.testing.assert_close(
            step.evaluator_values.gather(2, selected).mean(2), step.next_value, atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize("mask", [([1, 0, 0], [0, 0, 1]), {"machin": [1, 0, 0]}])
def test_a_mask_with_other_parts_than_the_action_is_refused(mask):
    space = spaces.Tuple([SPACES[0], spaces.Discrete(3), spaces.Discrete(3)]) if isinstance(mask, tuple) else MIXED
    with pytest.raises(ValueError, match="must have the parts"):
        small(DoubleDQN, Strict(space)).predict(OBS, action_masks=mask)


def test_several_estimators_with_independent_branches_are_exported(tmp_path):
    model = small(DNDDQL, Noise(actions=DIALS), branching=True, coupled=False)
    scramble(model)
    model.export(tmp_path / "policy.pt2")
    answer = th.export.load(tmp_path / "policy.pt2").module()(th.ones(1, 3))
    th.testing.assert_close(answer["q_values"], model.q_net(th.ones(1, 3)))


class OneStep(gym.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, space, pay):
        self.action_space, self.pay = space, pay

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.pay(action)), True, False, {}


@pytest.mark.parametrize("returns", [{}, {"n_atoms": 21}], ids=str)
def test_coupled_values_converge_to_an_arbitrary_table(returns):
    table = np.random.default_rng(0).uniform(-1, 1, (2, 4, 3))
    env = make_vec_env(lambda: OneStep(DIALS, lambda action: table[*(action - DIALS.start)]), 4)
    model = DoubleDQN(
        "MlpPolicy", env, branching=True, exploration_initial_eps=1, exploration_final_eps=1, seed=0, **returns
    )
    np.testing.assert_allclose(model.learn(5_000).action_value(0, JOINT + DIALS.start)[0], table.ravel(), atol=0.1)


def test_only_ordered_dials_are_nudged():
    layout = ActionLayout(MIXED, branching=True, coupled=True)
    start = layout.choice_of(np.tile([1, 128, 0, 1, 0], (4_000, 1)))
    moves = nudged(layout, start.copy(), 0.05, np.random.default_rng(0)) - start
    assert not moves[:, [0, 3, 4]].any() and moves[:, 2].min() == 0
    assert moves.any(1).sum() == pytest.approx(1_600, rel=0.1)
    assert moves[moves.any(1), 1].std() == pytest.approx(0.03 * 257, rel=0.1)


@pytest.mark.slow
def test_two_dials_under_one_budget_find_the_best_load():
    env = OneStep(
        spaces.MultiDiscrete([9, 9]), lambda action: sum(action) * (sum(action) <= 8) + 3 * (action.tolist() == [0, 8])
    )
    assert AutoDQN("MlpPolicy", env, gamma=0.99, updates_per_step=0.5, seed=0).learn(4_000).predict(
        0, deterministic=True
    )[0].tolist() == [0, 8]


def test_a_continuous_peak_is_found_to_a_hundredth_of_the_range():
    env = make_vec_env(
        lambda: OneStep(spaces.Box(0, 500, (1,)), lambda action: np.exp(-(((action[0] - 137) / 100) ** 2))), 4
    )
    assert DoubleDQN("MlpPolicy", env, seed=0).learn(3_000).predict(0, deterministic=True)[0] == pytest.approx(
        137, abs=5
    )


@pytest.mark.parametrize(
    ("space", "options", "reason"),
    [
        (spaces.Box(-np.inf, 1, (2,)), {}, "infinite bounds.*TransformAction"),
        (spaces.Dict(a=spaces.Box(0, np.finfo("f4").max, (1,))), {}, "part 'a' has infinite bounds"),
        (spaces.Box(0, 10**6, (1,), int), {}, "whole numbers"),
        (spaces.Tuple([spaces.Text(3)]), {}, "part '0' is a Text"),
        (spaces.Box(0, 1, (3,)), {"bins": [3, 3]}, "3 continuous dimensions"),
        (spaces.Box(0, 1, (3,)), {"bins": 1}, "bins must be"),
        (spaces.Discrete(3), {"bins": 3}, "0 continuous dimensions"),
        (spaces.Box(0, 1, (3,)), {"action_masking": True}, "discrete actions|action_masks"),
        (DIALS, {"coupled": True}, "is for branches"),
    ],
)
def test_what_cannot_work_is_refused(space, options, reason):
    with pytest.raises(ValueError, match=reason):
        DoubleDQN("MlpPolicy", SpacesOnly(VECTOR, space), **options)


@pytest.mark.slow
def test_one_continuous_dial_predicts_no_more_than_can_be_earned():
    """Each step pays up to 1, mostly whatever the action. Quick target copies let any overestimate pile up."""
    env = gym.wrappers.TransformReward(gym.make("Pendulum-v1"), lambda reward: 1 + reward / 8)
    model = AutoDQN("MlpPolicy", env, gamma=0.99, target_update_interval=40, exploration_fraction=0.1, seed=0)
    model.learn(100_000, lambda *_: model.num_timesteps < 10_000)
    values = model.q_values(model.replay_buffer.sample(256).observations.numpy()).max(-1)
    assert 20 < values.mean() < 1 / (1 - 0.99)
