"""The ensemble methods and implicit quantiles, against slow loops, simulation and known distributions."""

import collections
import copy
import io
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from tasks import DIALS, QUICK, SMALL_NETWORK, TEXTBOOK, BatchNormExtractor, Noise, Watch, scramble

from sb3_double import DNDDQL, EBQL, IQN, AveragedDQN, BootstrappedDQN, ComposedDQN, MaxminDQN, Objective
from sb3_double.learning import targets

ROWS = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype("f4")
RETURNS = [{}, {"n_atoms": 7, "v_min": -3, "v_max": 4}, {"n_quantiles": 4}]


def trained(agent, env=None, **options):
    model = agent("MlpPolicy", env or Noise(), **QUICK | {"policy_kwargs": SMALL_NETWORK} | options).learn(60)
    scramble(model)
    return model


def draw(model, size=10):
    return next(model.parts.replay.batches(1, size))[0]


def slow_bootstrap(model, obs, legal, learner, pair):
    """From the formulas of the papers."""
    online, *copies = (network.values(obs[None])[:, 0].detach().numpy() for network in model.policy.networks)
    target, others = np.mean(copies, 0), [k for k in range(len(online)) if k != learner]
    selector = online if model.selector == "online" else target

    def best(values):
        return max(np.flatnonzero(legal), key=values.__getitem__)

    if model.target_rule == "redq":
        return target[pair, best(selector.mean(0))].min()
    if model.target_rule == "maxmin":
        return target.min(0)[best(selector.min(0))]
    return target[others if model.target_rule == "double" and others else [learner], best(selector[learner])].mean()


@pytest.mark.parametrize("returns", RETURNS, ids=str)
@pytest.mark.parametrize(
    ("agent", "options"),
    [
        (MaxminDQN, {"n_estimators": 4}),
        (AveragedDQN, {}),
        (EBQL, {}),
        (EBQL, {"shared_batch": True, "n_targets": 2}),
        (BootstrappedDQN, {"n_estimators": 3}),
        (ComposedDQN, {"n_estimators": 5, "target_rule": "redq", "shared_batch": True}),
        (ComposedDQN, {"n_estimators": 3, "target_rule": "redq", "selector": "online"}),
    ],
)
def test_each_bootstrap_value_equals_a_slow_loops(agent, options, returns):
    model = trained(agent, Noise(masked=True), **options, **returns)
    step = model.learner.step_for(batch := draw(model))
    pair = None if step.passes.noise.pair is None else step.passes.noise.pair.tolist()
    for learner, row in itertools.product(range(model.n_estimators), range(10)):
        flat = learner % len(batch.rewards) * 10 + row
        wanted = slow_bootstrap(model, batch.next_observations[flat], batch.next_masks[flat], learner, pair)
        assert float(step.next_value[learner, row] * step.unit) == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize(("rule", "bias"), [("double", 0), ("own", 1.82), ("maxmin", None), ("redq", None)])
def test_bias_of_five_estimators_under_unit_gaussian_errors(rule, bias):
    errors, other = (np.random.default_rng(seed).normal(size=(5, 20_000, 18)) for seed in range(2))
    at_best_mean = np.take_along_axis(other, other.mean(0).argmax(1)[None, :, None], 2)
    bias = {"maxmin": other.min(0).max(1).mean(), "redq": at_best_mean[:2].min(0).mean()}.get(rule, bias)
    values, pair = th.from_numpy(errors), {"pair": th.tensor([3, 1])} if rule == "redq" else {}
    estimator, action = targets.RULES[rule](values, values, 0, **pair)
    picked = values[:, th.arange(20_000), action]
    found = (picked * estimator).sum(0) if rule == "double" else picked[estimator, th.arange(20_000)]
    assert found.mean() == pytest.approx(bias, abs=0.02)


def test_redq_draws_every_pair_alike():
    learner = trained(ComposedDQN, n_estimators=4, target_rule="redq").learner
    counts = collections.Counter(frozenset(learner.draw_noise().pair.tolist()) for _ in range(1200))
    np.testing.assert_allclose([*counts.values()], [200] * 6, rtol=0.25)


def halves(selector, evaluator, learner):
    return selector.new_tensor([0.25, 0.0, 0.75]), selector[learner].argmax(-1)


def test_a_users_rule_may_mix_distributions_and_join_the_fast_path(monkeypatch):
    model = trained(ComposedDQN, n_estimators=3, shared_batch=True, target_rule=halves, n_atoms=5, v_min=-2, v_max=2)
    assert not model.learner.shortcuts.recorded_gradients.recordings
    step, target = model.learner.step_for(batch := draw(model)), model.q_net_target
    chances, best = target.outputs_at(batch.next_observations).softmax(-1), target.values(batch.next_observations)[1]
    wanted = (0.25 * chances[0] + 0.75 * chances[2])[th.arange(10), best.argmax(1)]
    th.testing.assert_close(step.passes.bootstrap[0][1].softmax(-1), wanted)

    monkeypatch.setattr(halves, "recordable", True, raising=False)
    fast, plain = (trained(EBQL, n_estimators=3, target_rule=halves, optimizer="sgd", eager=e) for e in (False, True))
    assert fast.learner.shortcuts.recorded_gradients.recordings
    th.testing.assert_close(fast.policy.state_dict(), plain.policy.state_dict(), atol=1e-5, rtol=1e-3)


def test_averaged_dqn_keeps_its_last_copies():
    model = trained(AveragedDQN, n_targets=3)
    for value in range(5):
        model.q_net.head.output.bias.detach().fill_(value)
        model.learner.copy_target()
    assert [network.head.output.bias[0, 0, 0] for network in model.policy.networks] == [4, 4, 3, 2]


@pytest.mark.parametrize("extractor", [{}, {"features_extractor_class": BatchNormExtractor}])
def test_maxmin_moves_one_random_member_in_each_update(extractor):
    model, moved = trained(MaxminDQN, n_estimators=3, weight_decay=0.1, policy_kwargs=SMALL_NETWORK | extractor), []

    def weights():
        own = [[*extractor.parameters()] for extractor in model.q_net.extractors] * 3
        stacked = [*model.q_net.head.parameters()]
        return [th.cat([x.flatten() for x in (*own[k], *(each[k] for each in stacked))]) for k in range(3)]

    for _ in range(30):
        before = weights()
        model.learner.update(draw(model))
        moved.append([k for k, after in enumerate(weights()) if not th.equal(after, before[k])])
    assert {tuple(members) for members in moved} == {(0,), (1,), (2,)}


def test_a_transition_keeps_its_bootstrap_mask_and_the_priors_stay():
    model = BootstrappedDQN("MlpPolicy", Noise(), bootstrap_probability=0.7, **QUICK)
    prior, masks = copy.deepcopy(model.q_net.prior.state_dict()), {}
    model.learn(200)
    for batch, slots in model.parts.replay.batches(20, 50):
        for slot, mask in zip(slots[0], batch.weights.T.tolist(), strict=True):
            assert masks.setdefault(slot, mask) == mask
    table = np.array([*masks.values()])
    assert table.mean() == pytest.approx(0.7, abs=0.03) and np.abs(np.corrcoef(table.T) - np.eye(10)).max() < 0.3
    for network in model.policy.networks:
        th.testing.assert_close(network.prior.state_dict(), prior, atol=0, rtol=0)
    with_prior = model.q_values(ROWS)
    model.q_net.prior.scale = 0
    assert np.ptp((with_prior - model.q_values(ROWS)).std((1, 2))) > 0


def second_best(values):
    return values.sort(0).values[-2]


def slow_vote(values):
    return np.bincount(values.argmax(1), minlength=values.shape[1]) + 1e-4 * stats.rankdata(values.mean(0))


WAYS = {
    "mean": lambda values: values.mean(0),
    "min": lambda values: values.min(0),
    "vote": slow_vote,
    "ucb": lambda values: values.mean(0) + values.std(0),
    "test_ensembles.second_best": lambda values: np.sort(values, 0)[-2],
}


@pytest.mark.parametrize("acting", WAYS)
def test_predict_and_files_follow_acting(acting):
    model = trained(ComposedDQN, Noise(masked=True), n_estimators=4, acting=acting)
    masks = np.arange(3) != np.arange(200)[:, None] % 4
    by_row = zip(model.q_values(ROWS).swapaxes(0, 1), masks, strict=True)
    wanted = [np.flatnonzero(mask)[WAYS[acting](values[:, mask]).argmax()] for values, mask in by_row]
    model.save(file := io.BytesIO())
    for each in (model, ComposedDQN.load(file, trusted="." in acting)):
        assert each.predict(ROWS, deterministic=True, action_masks=masks)[0].tolist() == wanted
        assert each.predict(ROWS[1], deterministic=True, action_masks=masks[1])[0] == wanted[1]
    if "." in acting:
        with pytest.raises(ValueError, match="trusted=True"):
            ComposedDQN.load(file)


def test_an_exported_graph_follows_acting(tmp_path):
    model = trained(MaxminDQN, n_estimators=4)
    model.export(tmp_path / "policy.pt2")
    actions = th.export.load(tmp_path / "policy.pt2").module()(th.from_numpy(ROWS))["action"]
    values = model.q_values(ROWS)
    assert actions.tolist() == values.min(0).argmax(1).tolist() != values.mean(0).argmax(1).tolist()


def test_independent_dials_vote_one_by_one():
    model = trained(EBQL, Noise(actions=DIALS), acting="vote", branching=True, coupled=False)
    values = model.q_net.values(th.from_numpy(ROWS)).detach().numpy().swapaxes(0, 1)
    wanted = [[slow_vote(dial).argmax() for dial in np.split(row, [2, 6], 1)] for row in values]
    np.testing.assert_array_equal(model.predict(ROWS, deterministic=True)[0] - DIALS.start, wanted)


def test_one_member_plays_each_episode():
    model = trained(BootstrappedDQN, learning_rate=0, **TEXTBOOK)
    watch = Watch(lambda model: (model._last_obs.copy(), watch.locals["actions"][0], watch.locals["dones"][0]))
    model.learn(400, watch, reset_num_timesteps=False)
    fitting, players = set(range(10)), []
    for obs, action, done in watch.seen:
        fitting &= set(np.flatnonzero(model.q_values(obs)[:, 0].argmax(1) == action))
        assert fitting
        if done:
            players, fitting = [*players, fitting], set(range(10))
    assert not set.intersection(*players)

    _, state = model.predict(ROWS)
    actions, later = model.predict(ROWS, state, np.arange(200) < 100)
    members = later[0][:, 0].astype(int) - 1
    assert (later[0][100:] == state[0][100:]).all() and (later[0] != state[0]).any() and len(set(members)) == 10
    np.testing.assert_array_equal(actions, model.q_values(ROWS)[members, np.arange(200)].argmax(1))
    np.testing.assert_array_equal(
        model.predict(ROWS, state, deterministic=True)[0], model.q_values(ROWS).mean(0).argmax(1)
    )


class OthersMean(Objective):
    def next_value(self, step):
        values = step.next_target_q_values_of_all
        count = values.shape[2]
        others = (values * (1 - th.eye(count))[:, None, :, None]).sum(2) / (count - 1)
        return others.gather(2, step.next_q_values.argmax(2, keepdim=True)).squeeze(2)


class MixesStates(Objective):
    def next_value(self, step):
        values = step.next_target_q_values
        others = (values.sum(0) - values) / (len(values) - 1)
        return others.gather(2, step.next_q_values.argmax(2, keepdim=True)).squeeze(2)


@pytest.mark.parametrize("shared_batch", [False, True])
def test_objectives_get_all_estimators_values_of_the_same_states(shared_batch):
    model = trained(ComposedDQN, n_estimators=3, selector="online", objective=OthersMean, shared_batch=shared_batch)
    step = model.learner.step_for(batch := draw(model))
    th.testing.assert_close(model.objective.next_value(step), step.next_value)
    for rows, found in (
        (batch.observations, step.q_values_of_all),
        (batch.next_observations, step.next_q_values_of_all),
    ):
        wanted = model.q_net.values(rows).transpose(0, 1).unflatten(0, (-1, 10)).expand(3, -1, -1, -1)
        th.testing.assert_close(found * step.unit, wanted, atol=1e-5, rtol=1e-4)
    assert step.q_values_of_all.requires_grad


class PairsRows(Objective):
    def extra_loss(self, step):
        return (step.q_taken - step.q_taken.flip(1)) ** 2


def test_an_objective_that_mixes_states_is_refused():
    trained(DNDDQL, objective=PairsRows)
    trained(EBQL, objective=MixesStates, shared_batch=True)
    for agent in (EBQL, DNDDQL):
        with pytest.raises(ValueError, match="each estimator has other states"):
            trained(agent, objective=MixesStates)


class TwoLaws(gym.Env):
    """After a first step, action 0 pays a uniform amount and action 1 an exponential one."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_first = True
        return 0, {}

    def step(self, action):
        was_first, self.is_first = self.is_first, False
        reward = 0 if was_first else self.np_random.exponential() if action else self.np_random.uniform(-2, 2)
        return 1, reward, not was_first, False, {}


def test_iqn_learns_the_quantiles_of_known_returns():
    options = {"gamma": 0.5, "exploration_final_eps": 1.0, "policy_kwargs": {"net_arch": [32, 32]}, "n_quantiles": 8}
    model = IQN("MlpPolicy", TwoLaws(), seed=0, batch_size=128, **options).learn(8_000)
    levels = (np.arange(8) + 0.5) / 8
    uniform, exponential = stats.uniform(-2, 4).ppf(levels), stats.expon.ppf(levels)
    wanted = [[exponential / 2] * 2, [uniform, exponential]]
    np.testing.assert_allclose(model.return_distribution(np.arange(2))[0][0], wanted, atol=0.12, rtol=0.08)
    other_levels = th.linspace(0.1, 0.9, 8)
    outputs = model.q_net.outputs_at(th.tensor([1]), None, other_levels[None, None]) * model.q_net.returns.unit_size
    np.testing.assert_allclose(outputs[0, 0, 0].detach(), 4 * other_levels - 2, atol=0.25)


def test_iqn_weighs_each_error_by_the_level_that_was_drawn():
    model = trained(IQN, dueling=True, noisy=True, **TEXTBOOK)
    step = model.learner.step_for(draw(model))
    _, row_losses, wanted = model.learner.loss.objective(step)
    assert ((step.levels * 16).floor() == th.arange(16)).all() and (step.levels * 16 % 1).std() > 0.1
    errors = wanted[0, :, None, :] - step.passes.taken[0, :, :, None]
    terms = (step.levels[:, None] - (errors < 0).float()).abs() * th.nn.functional.huber_loss(
        errors, 0 * errors, "none"
    )
    th.testing.assert_close(row_losses[0], terms.mean(2).sum(1))


@pytest.mark.parametrize(
    "options", [{"acting": "min"}, {"target_rule": "redq"}, {"one_learner": True}, {"bootstrap_probability": 0.5}]
)
def test_one_estimator_is_no_ensemble(options):
    with pytest.raises(ValueError, match="needs n_estimators of 2 or more"):
        ComposedDQN("MlpPolicy", Noise(), n_estimators=1, **options)
