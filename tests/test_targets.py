"""The whole update against a slow loop written from the formulas."""

import itertools

import numpy as np
import pytest
import torch as th
from tasks import QUICK, SMALL_NETWORK, TEXTBOOK, Noise, scramble

from sb3_double import ComposedDQN
from sb3_double.learning import targets
from sb3_double.presets import AGENTS

NETWORKS = ["online", "target"]
RULES = [
    {"n_estimators": 1},
    {"n_estimators": 2},
    {"n_estimators": 2, "shared_layers": "all"},
    {"n_estimators": 2, "shared_batch": True},
    {"n_estimators": 2, "target_rule": "min_of_max", "shared_batch": True},
    {"n_estimators": 2, "target_rule": "td3"},
    {"n_estimators": 3, "target_rule": "maxmin"},
]


def slow_choice(rule, selector, evaluator, learner, legal):
    """`selector` and `evaluator` are `[estimator][action]` for one next state."""
    estimators = range(len(selector))

    def best(values):
        return max(legal, key=lambda action: values[action])

    if rule == "double":
        return (0 if len(selector) == 1 else 1 - learner), best(selector[learner])
    if rule == "min_of_max":
        return min(((k, best(selector[k])) for k in estimators), key=lambda pair: evaluator[pair[0]][pair[1]])
    action = best(selector[0]) if rule == "td3" else best([min(column) for column in zip(*selector, strict=True)])
    return min(estimators, key=lambda k: evaluator[k][action]), action


def unit_of(model):
    return model.q_net.returns.unit.size.item() if model.standardize and not model.n_atoms else 1


def slow_row_loss(model, predicted, following, reward, discount):
    if model.n_atoms:
        atoms = np.linspace(*model.return_range, model.n_atoms)
        moved = np.clip(reward + discount * atoms, atoms[0], atoms[-1])
        overlap = np.maximum(1 - np.abs(atoms[:, None] - moved) / (atoms[1] - atoms[0]), 0)
        target = overlap @ following.softmax(0).cpu().numpy()
        return sum(p * (np.log(p) - log_q) for p, log_q in zip(target, predicted.log_softmax(0), strict=True) if p > 0)
    # With `standardize`, the outputs and the loss are in a unit of the network's own.
    total, reward = 0, reward / unit_of(model)
    kappa = 1 if not model.standardize else 0.015 if model.n_quantiles else 0.3
    for index, value in enumerate(predicted):
        for target in reward + discount * following:
            error = target - value
            huber = 0.5 * error**2 if abs(error) < kappa else kappa * (abs(error) - 0.5 * kappa)
            if model.n_quantiles:
                total += abs((index + 0.5) / len(predicted) - float(error < 0)) * huber / kappa / len(following)
            else:
                total += huber if model.loss == "huber" else error**2
    return total


def slow_loss(model, batch):
    def outputs(network, obs):
        return network.outputs(network.preprocess(obs[None]))[:, 0]

    networks = {"online": model.q_net, "target": model.q_net_target}
    n_minibatches, batch_size = batch.actions.shape
    total = 0
    for learner, row in itertools.product(range(model.n_estimators), range(batch_size)):
        stream = learner if n_minibatches > 1 else 0
        flat = stream * batch_size + row
        with th.no_grad():
            selector, evaluator = (
                networks[name].values(batch.next_observations[flat][None])[:, 0].tolist()
                for name in (model.selector, model.evaluator)
            )
            legal = [action for action in range(3) if batch.next_masks is None or batch.next_masks[flat, action]]
            choice = slow_choice(model.target_rule, selector, evaluator, learner, legal)
            following = outputs(networks[model.evaluator], batch.next_observations[flat])[choice]
        predicted = outputs(model.q_net, batch.observations[flat])[learner, batch.actions[stream, row]]
        weight = 1 if batch.weights is None else batch.weights[stream, row]
        reward, discount = batch.rewards[stream, row].item(), batch.discounts[stream, row].item()
        total += weight * slow_row_loss(model, predicted, following, reward, discount) / batch_size
    return total


def check_update(**options):
    env = Noise(masked=options.get("action_masking", False))
    settings = {"optimizer": "sgd", "learning_rate": 0.01, "max_grad_norm": np.inf, "policy_kwargs": SMALL_NETWORK}
    model = ComposedDQN("MlpPolicy", env, gamma=0.9, **QUICK, **settings, **options).learn(80)
    scramble(model)
    batch, _ = next(model.parts.replay.batches(1, 12))
    loss = slow_loss(model, batch)
    parameters = list(model.q_net.parameters())
    expected = th.autograd.grad(loss, parameters)

    model.learner.update(batch)
    model.learner.log.record(model.logger)

    in_task_units = loss.item() * unit_of(model) ** (1 if model.n_quantiles else 2)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(in_task_units, rel=1e-4)
    th.testing.assert_close([parameter.grad for parameter in parameters], list(expected), rtol=1e-3, atol=1e-5)
    return batch


@pytest.mark.parametrize("evaluator", NETWORKS)
@pytest.mark.parametrize("selector", NETWORKS)
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_every_selector_and_evaluator(rule, selector, evaluator):
    check_update(selector=selector, evaluator=evaluator, **rule)


@pytest.mark.parametrize(
    "returns", [{}, {"loss": "huber"}, {"n_atoms": 7, "v_min": -3, "v_max": 4}, {"n_quantiles": 4}], ids=str
)
@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("style", [{}, TEXTBOOK], ids=["default", "textbook"])
def test_every_rule_with_every_loss_under_weights_masks_and_windows(style, rule, returns):
    batch = check_update(selector="online", prioritized=True, action_masking=True, n_steps=3, **style | rule | returns)
    assert batch.weights.min() < 0.9
    assert not batch.next_masks.all()


@pytest.mark.parametrize("rule", ["double", "min_of_max", "td3", "maxmin"])
def test_rules_pass_over_decoys(rule):
    """The evaluator has huge values wherever the rule should not look."""
    selector = th.randn(2, 200, 6, generator=th.Generator().manual_seed(0))
    for learner in range(2):
        evaluator = th.randn(2, 200, 6, generator=th.Generator().manual_seed(1))
        expected = [
            slow_choice(rule, selector[:, row].tolist(), evaluator[:, row].tolist(), learner, range(6))
            for row in range(200)
        ]
        for row, (_, action) in enumerate(expected):
            decoys = [other for other in range(6) if other != action and other not in selector[:, row].argmax(-1)]
            evaluator[:, row, decoys] = 1e6 * (-1) ** row
        estimator, action = targets.RULES[rule](selector, evaluator, learner)
        assert list(zip(th.as_tensor(estimator).expand(200).tolist(), action.tolist(), strict=True)) == expected


@pytest.mark.parametrize(
    ("rule", "two_actions", "eighteen_actions"),
    [("min_of_max", 0.10, 1.52), ("maxmin", -0.10, 0.90), ("td3", -0.28, -0.02), ("double", 0.0, 0.0)],
)
def test_bias_under_unit_gaussian_errors(rule, two_actions, eighteen_actions):
    for n_actions, bias in ((2, two_actions), (18, eighteen_actions)):
        errors = th.randn(2, 50_000, n_actions, generator=th.Generator().manual_seed(0))
        estimator, action = targets.RULES[rule](errors, errors, 0)
        assert errors[estimator, th.arange(50_000), action].mean() == pytest.approx(bias, abs=0.02)


def worst_action(selector, evaluator, learner):
    return learner, selector[learner].argmin(-1)


@pytest.mark.parametrize("rule", [worst_action, "test_targets.worst_action"])
def test_a_rule_from_outside(rule):
    model = ComposedDQN("MlpPolicy", Noise(), target_rule=rule, **QUICK).learn(40)
    batch, _ = next(model.parts.replay.batches(1, 8))
    bootstrap = model.learner.step_for(batch).next_value
    th.testing.assert_close(bootstrap.flatten() * unit_of(model), model.q_net_target(batch.next_observations).amin(1))


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "composed_dqn": (1, "target", "target", "double", 1, False),
        "double_dqn": (1, "online", "target", "double", 1, False),
        "dueling_dqn": (1, "online", "target", "double", 1, False),
        "dn_ddql": (2, "target", "target", "double", 2, True),
        "dh_ddql": (2, "target", "target", "double", 2, True),
        "clipped_double_dqn": (2, "target", "target", "min_of_max", 1, False),
        "c51": (1, "target", "target", "double", 1, False),
        "rainbow": (1, "online", "target", "double", 1, False),
    }.items(),
)
def test_presets_are_the_published_algorithms(name, expected):
    model = AGENTS[name]("MlpPolicy", Noise(), **QUICK).learn(20)
    n_minibatches = len(next(model.parts.replay.batches(1, 8))[0].actions)
    values = model.q_values(np.ones(3))
    starts_equal = len(values) > 1 and np.array_equal(*values)
    assert (len(values), model.selector, model.evaluator, model.target_rule, n_minibatches, starts_equal) == expected
    assert model.n_steps == (3 if name == "rainbow" else 1)
    assert bool(model.dueling) == (name in ("dueling_dqn", "rainbow"))
    assert model.n_atoms == (51 if name in ("c51", "rainbow") else None)
    assert bool(model.prioritized) == model.noisy == (name == "rainbow")
