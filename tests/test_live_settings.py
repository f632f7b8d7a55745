"""An attribute set on a live model does what its option promises or is refused, and a file holds what was in effect.

That it acts as the same value in the constructor or in `load` does is in `test_origins.py`.
"""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule
from tasks import QUICK, TEXTBOOK, Counter, Noise, StopAt, Watch, assert_same_weights, scramble, stored

from sb3_double import DNDDQL, DoubleDQN
from sb3_double.options import OPTIONS

LIVE = {
    "learning_rate": 0.1,
    "learning_rate_steps": 10**6,
    "learning_starts": 10**6,
    "batch_size": 3,
    "tau": 0.5,
    "gamma": 0.5,
    "train_freq": 7,
    "gradient_steps": 2,
    "n_steps": 3,
    "target_update_interval": 5,
    "exploration_fraction": 0.9,
    "exploration_initial_eps": 0.0,
    "exploration_final_eps": 0.9,
    "exploration_steps": 10**4,
    "exploration_max_steps": 10,
    "exploration_schedule": ConstantSchedule(0.9),
    "max_grad_norm": 1e-3,
    "seed": 5,
    "selector": "online",
    "evaluator": "online",
    "target_rule": "td3",
    "loss": "huber",
    "priority_alpha": 0.0,
    "priority_beta": 0.0,
    "priority_beta_steps": 101,
    "precision": "bfloat16",
    "conservative": 1.0,
    "longest_hold": 20,
    "weight_decay": 1.0,
    "updates_per_step": 0.5,
    "acting": "episode",
    "one_learner": True,
    "bootstrap_probability": 0.5,
}
TESTED_IN_OTHER_FILES = {
    *("tensorboard_log", "verbose", "evaluation_eps", "compile", "eager"),
    *("end_stuck_holds", "explore_until_reward", "greedy_returns", "gamma_candidates", "memory_window", "overlap"),
}
EFFECTS_TESTED = set()
CHANGE, END = 60, 120
"""The step at which the attribute is set, and the run's last."""
NO_UPDATES = {"gradient_steps": 0}


def effect_of(*names):
    EFFECTS_TESTED.update(names)
    return pytest.mark.parametrize("name", names)


def interrupted(task=Noise, **settings):
    return DNDDQL("MlpPolicy", task(), **QUICK | settings).learn(END, StopAt(CHANGE))


def changed(name, task=Noise, **settings):
    """A model in the middle of its run, whose updates are already recorded, and which then got the option's value."""
    model = interrupted(task, **settings)
    setattr(model, name, LIVE[name])
    return model


def go_on(model, callback=None):
    return model.learn(model.remaining_timesteps, callback, reset_num_timesteps=False)


def after_each_step(model, read):
    """`read(model)` for the rest of the run, by the step whose updates and schedules it follows."""
    go_on(model, watch := Watch(read))
    return dict(zip(range(CHANGE + 1, END + 1), [*watch.seen[1:], read(model)], strict=True))


def flat(network):
    return th.nn.utils.parameters_to_vector(network.parameters()).detach()


def test_every_live_option_is_tried():
    live = {name for name, option in OPTIONS.items() if option.change == "live"}
    assert live - TESTED_IN_OTHER_FILES == LIVE.keys() == EFFECTS_TESTED


@pytest.mark.filterwarnings("ignore:precision")
@pytest.mark.parametrize("name", LIVE)
def test_a_checkpoint_holds_the_change(name, tmp_path):
    model = changed(name, prioritized=True, exploration_fraction=0.6)
    model.save_checkpoint(tmp_path / "run")
    resumed = DNDDQL.load_checkpoint(tmp_path / "run", Noise())
    for each in (model, resumed):
        each.set_env(make_vec_env(Noise, seed=1))
    assert_same_weights(go_on(model), go_on(resumed))


# The update

PLAIN_UPDATE = TEXTBOOK | {"optimizer": "sgd", "learning_rate": 0.01, "max_grad_norm": 1e9, "weight_decay": 0.0}
PLAIN_UPDATE |= {"selector": "target", "evaluator": "target", "target_rule": "double", "loss": "mse", "conservative": 0}


def textbook_change(policy, batch, settings):
    """What one step of SGD adds to the weights of two estimators, of which each has its own minibatch."""
    online, loss = copy.deepcopy(policy.q_net), 0
    networks = {"online": online, "target": policy.q_net_target}
    minibatches = zip(batch.observations.chunk(2), batch.next_observations.chunk(2), strict=True)
    for own, (obs, next_obs) in enumerate(minibatches):
        rows = th.arange(len(obs))
        picking, valuing = (networks[settings[role]].outputs_at(next_obs)[..., 0] for role in ("selector", "evaluator"))
        if settings["target_rule"] == "td3":
            next_value = valuing[:, rows, picking[0].argmax(1)].amin(0)
        else:
            next_value = valuing[1 - own, rows, picking[own].argmax(1)]
        values = online.outputs_at(obs)[own, ..., 0]
        taken, target = values[rows, batch.actions[own]], batch.rewards[own] + batch.discounts[own] * next_value
        loss += getattr(th.nn.functional, f"{settings['loss']}_loss")(taken, target.detach())
        loss += settings["conservative"] * (values.logsumexp(1) - taken).mean()
    gradient = th.cat([part.flatten() for part in th.autograd.grad(loss, [*online.parameters()])])
    gradient *= min(settings["max_grad_norm"] / gradient.norm(), 1)
    return -settings["learning_rate"] * (gradient + settings["weight_decay"] * flat(online))


def errors_of_an_update(model, *candidates):
    """How far the next update is from the textbook's under each of these settings, as a share of that."""
    scramble(model)
    batch, _ = next(model.training_batches(1, model.batch_size))
    expected, before = [textbook_change(model.policy, batch, each) for each in candidates], flat(model.q_net)
    model.learner.update(batch)
    return [((flat(model.q_net) - before - each).norm() / each.norm()).item() for each in expected]


@effect_of(
    "learning_rate", "max_grad_norm", "weight_decay", "selector", "evaluator", "target_rule", "loss", "conservative"
)
def test_the_next_update_is_the_textbooks_with_the_new_value(name):
    # At the usual rate, rounding the weights would hide so small a gradient.
    old = PLAIN_UPDATE | ({"learning_rate": 1.0, "max_grad_norm": 0.01} if name == "max_grad_norm" else {})
    from_new, from_old = errors_of_an_update(changed(name, **old), old | {name: LIVE[name]}, old)
    assert from_new < 1e-3
    assert from_old > 1e-2


@pytest.mark.filterwarnings("ignore:precision")
@effect_of("precision")
def test_bfloat16_only_rounds_the_update(name):
    assert 1e-3 < errors_of_an_update(changed(name, **PLAIN_UPDATE), PLAIN_UPDATE)[0] < 0.1


@effect_of("one_learner")
def test_each_update_moves_one_estimator_and_both_get_turns(name):
    model, moved = changed(name), set()
    for _ in range(10):
        before = model.q_values(np.zeros(3, np.float32))
        model.learner.update(next(model.parts.replay.batches(1, 8))[0])
        moved.add(tuple((model.q_values(np.zeros(3, np.float32)) != before).any((1, 2))))
    assert moved == {(True, False), (False, True)}


# The batches


@effect_of("gamma", "n_steps", "batch_size")
def test_the_batches_have_the_new_size_and_returns(name, monkeypatch):
    old = {"gamma": 0.9, "n_steps": 2, "batch_size": 8}
    model, batches, new = changed(name, Counter, **old), [], old | {name: LIVE[name]}
    update = model.learner.update
    monkeypatch.setattr(model.learner, "update", lambda batch: batches.append(batch) or update(batch))
    go_on(model)
    assert {batch.rewards.shape for batch in batches} == {(2, new["batch_size"])}
    lengths = th.cat([(batch.next_observations - batch.observations).flatten() for batch in batches])
    assert lengths.max() == lengths.median() == new["n_steps"]  # the newest steps have shorter windows
    discounts = new["gamma"] ** lengths
    th.testing.assert_close(th.cat([batch.discounts.flatten() for batch in batches]), discounts)
    th.testing.assert_close(
        th.cat([batch.rewards.flatten() for batch in batches]), (1 - discounts) / (1 - new["gamma"])
    )


@effect_of("priority_alpha")
def test_with_an_alpha_of_0_all_transitions_are_drawn_alike(name):
    model = changed(name, Counter, prioritized=True)
    batch, _ = next(model.training_batches(1, 100 * CHANGE))
    assert (batch.weights == 1).all()
    assert batch.observations.flatten().long().bincount().tolist() == pytest.approx([200] * CHANGE, rel=0.3)


@effect_of("priority_beta", "priority_beta_steps")
def test_the_importance_weights_follow_the_new_line_of_beta(name):
    old = {"priority_beta": 0.4, "priority_beta_steps": 200}
    model, new = changed(name, prioritized=True, **old), old | {name: LIVE[name]}
    go_on(model, StopAt(80))
    batch, slots = next(model.parts.replay.batches(1, 32))
    beta = np.interp(80, [0, new["priority_beta_steps"]], [new["priority_beta"], 1])
    in_full = model.replay_buffer.importance_weights(slots, 1)
    assert in_full.min() < 0.9
    np.testing.assert_allclose(batch.weights, in_full**beta, rtol=1e-5)


@effect_of("bootstrap_probability")
def test_each_estimator_keeps_to_its_own_share_of_the_transitions(name):
    batch, _ = next(changed(name, Counter).training_batches(1, 1_000))
    steps = batch.observations.view(2, -1)
    used, left_out = ([{*steps[own, batch.weights[own] == weight].tolist()} for own in (0, 1)] for weight in (1, 0))
    assert used[0] != used[1]
    for own in (0, 1):
        assert used[own].isdisjoint(left_out[own])
        assert len(used[own]) / CHANGE == pytest.approx(LIVE[name], abs=0.2)


# When the agent updates


PACES = {"learning_starts": (None, 0), "train_freq": (7, 1), "gradient_steps": (4, 2), "updates_per_step": (2, 1)}
"""The steps from one turn at updating to the next, and the updates in each."""


@effect_of(*PACES)
def test_updates_come_at_the_new_pace(name):
    period, size = PACES[name]
    model = changed(name, **{} if name == "updates_per_step" else {"train_freq": 4, "gradient_steps": 1})
    go_on(model, watch := Watch(lambda model: model._n_updates))
    made = np.diff(watch.seen[1:])  # the rollout that was interrupted is finished first
    assert set(made) == {0, size}
    assert set(np.diff(made.nonzero()[0])) == ({period} if size else set())


@effect_of("tau", "target_update_interval")
def test_the_target_follows_at_the_new_times_and_by_the_new_share(name):
    old = {"tau": 1.0, "target_update_interval": 30}
    model, new = changed(name, **old | NO_UPDATES), old | {name: LIVE[name]}
    scramble(model)
    online, first = flat(model.q_net), flat(model.q_net_target)
    for step, target in after_each_step(model, lambda model: flat(model.q_net_target)).items():
        n_copies = (step - CHANGE) // new["target_update_interval"]
        th.testing.assert_close(target, th.lerp(online, first, (1 - new["tau"]) ** n_copies))


# The schedules

FALLING_EPSILON = {"exploration_initial_eps": 0.8, "exploration_final_eps": 0.1, "exploration_fraction": 0.75}
LINES_OF_EPSILON = {  # the steps at which it starts and ends, and its values there
    "exploration_final_eps": ([0, 0.75 * END], [0.8, 0.9]),
    "exploration_initial_eps": ([CHANGE, CHANGE + 0.75 * (END - CHANGE)], [0.0, 0.1]),
    "exploration_fraction": ([CHANGE, CHANGE + 0.9 * (END - CHANGE)], [0.8, 0.1]),
    "exploration_steps": ([CHANGE, CHANGE + 10**4], [0.8, 0.1]),
    "exploration_max_steps": ([CHANGE, CHANGE + 10], [0.8, 0.1]),
    "exploration_schedule": ([CHANGE, END], [0.9, 0.9]),
}


@effect_of(*LINES_OF_EPSILON)
def test_epsilon_follows_the_new_line(name):
    seen = after_each_step(changed(name, **FALLING_EPSILON | NO_UPDATES), lambda model: model.exploration_rate)
    np.testing.assert_allclose([*seen.values()], np.interp([*seen], *LINES_OF_EPSILON[name]))


@effect_of("learning_rate_steps")
def test_the_rate_starts_to_fall_again_over_the_new_length(name):
    model = go_on(changed(name, learning_rate=0.01, learning_rate_steps=CHANGE))
    fallen = 1 - model.policy.optimizer.param_groups[0]["lr"] / 0.01
    assert fallen == pytest.approx((END - CHANGE) / LIVE[name], rel=0.05)  # it ends a little above 0


# Acting

ALWAYS_RANDOM = {"exploration_initial_eps": 1, "exploration_final_eps": 1} | NO_UPDATES


def many_actions():
    """So many that two choices hardly ever agree by chance, in episodes of five steps."""
    env = Counter(5)
    env.action_space = spaces.Discrete(1_000)
    return env


def later_actions(model):
    return stored(go_on(model)).actions.flatten()[CHANGE:].tolist()


@effect_of("seed")
def test_a_new_seed_alone_decides_the_random_actions(name):
    first, second = (later_actions(changed(name, Counter, seed=seed, **ALWAYS_RANDOM)) for seed in (0, 1))
    assert first == second != later_actions(interrupted(Counter, **ALWAYS_RANDOM))


@effect_of("longest_hold")
def test_random_actions_are_held_from_then_on(name):
    actions = stored(go_on(changed(name, many_actions, **ALWAYS_RANDOM))).actions.flatten()
    is_repeated = actions.diff() == 0
    assert not is_repeated[:CHANGE].any()
    assert is_repeated[CHANGE:].sum() > 10


@effect_of("acting")
def test_one_estimator_plays_each_episode_and_both_get_turns(name):
    greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0}
    model = changed(name, many_actions, identical_init=False, **greedy | NO_UPDATES)
    steps = stored(go_on(model))
    is_own_choice = model.q_values(steps.observations[CHANGE:]).argmax(-1) == steps.actions[CHANGE:].numpy().T
    players = {tuple(episode.all(1)) for episode in np.split(is_own_choice, (END - CHANGE) // 5, axis=1)}
    assert players == {(True, False), (False, True)}


# What is refused, and what else a file holds


@pytest.mark.parametrize(
    ("name", "value", "error", "reason"),
    [
        ("dueling", True, AttributeError, "Build a new model"),
        ("prioritized", True, AttributeError, "Pass it to load"),
        ("optimizer", "sgd", AttributeError, "Pass it to load"),
        ("gamma", 2, ValueError, "gamma must be"),
        ("priority_alpha", 0.5, ValueError, "without prioritized"),
    ],
)
def test_any_other_change_is_refused_and_leaves_no_trace(name, value, error, reason, tmp_path):
    model = DoubleDQN("MlpPolicy", Noise())
    before = getattr(model, name)
    with pytest.raises(error, match=reason):
        setattr(model, name, value)
    model.save(tmp_path / "model")
    assert getattr(model, name) == vars(model)[name] == getattr(DoubleDQN.load(tmp_path / "model"), name) == before


def test_anything_can_change_until_the_model_is_built():
    model = DoubleDQN("MlpPolicy", Noise(), _init_setup_model=False)
    model.dueling = True
    model._setup_model()
    assert model.q_net.head.dueling == "mean"


def test_a_new_schedule_for_the_rate_is_followed():
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK)
    model.learning_rate = LinearSchedule(1e-2, 1e-3, 0.1)
    assert model.learn(40).policy.optimizer.param_groups[0]["lr"] == 1e-3


def test_schedules_that_are_replaced_in_sb3s_way_are_followed_and_stored(tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK)
    model.lr_schedule, model.exploration_schedule = ConstantSchedule(0.03), lambda _: 0.7
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="Pass exploration_schedule to load again"):
        DoubleDQN.load(tmp_path / "model", Noise()).learn(40)
    ways = {"trusted": True}, {"exploration_schedule": lambda _: 0.7}
    for each in (model, *(DoubleDQN.load(tmp_path / "model", Noise(), **way) for way in ways)):
        assert (each.learn(40).policy.optimizer.param_groups[0]["lr"], each.exploration_rate) == (0.03, 0.7)


@pytest.mark.parametrize(("before", "after"), [(1, 8), (8, 1)])
@pytest.mark.parametrize(("given", "updates"), [({}, {1: 80, 8: 80}), ({"gradient_steps": 2}, {1: 160, 8: 20})])
def test_only_unset_values_follow_a_new_number_of_environments(before, after, given, updates, tmp_path):
    given = given and given | {"train_freq": 4}
    DoubleDQN("MlpPolicy", make_vec_env(Noise, before), learning_starts=0, **given).save(tmp_path / "model")
    assert DoubleDQN.load(tmp_path / "model", make_vec_env(Noise, after)).learn(320)._n_updates == updates[after]


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda net: th.optim.RMSprop(net.parameters(), momentum=0.5),
        lambda net: th.optim.Adam(net.head.output.parameters(), eps=0.1),
        lambda net: th.optim.AdamW([{"params": net.head.hidden.parameters(), "eps": 0.1}, {"params": th.zeros(2)}]),
    ],
)
def test_a_checkpoint_keeps_frozen_layers_and_a_replaced_optimizer(make_optimizer, tmp_path):
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(60)
    model.q_net.head.hidden[0].requires_grad_(False)
    model.policy.optimizer = make_optimizer(model.q_net)
    model.learn(20, reset_num_timesteps=False).save_checkpoint(tmp_path / "run")
    resumed = DoubleDQN.load_checkpoint(tmp_path / "run", Noise())
    for each in (model, resumed):
        each.train(5, 8)
    assert not resumed.q_net.head.hidden[0].weight.requires_grad
    assert_same_weights(model, resumed)
