"""Users' objectives: the three examples against slow loops, and all that a subclass gets for nothing."""

import copy
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from tasks import DICT, QUICK, SMALL_NETWORK, TEXTBOOK, Noise, Watch, assert_same_weights, scramble

from sb3_double import DHDDQL, DNDDQL, ClippedDoubleDQN, DoubleDQN, Objective, Rainbow

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from auxiliary_head import RewardHead
from munchausen import Munchausen
from q_penalty import QPenalty

MIX = {"prioritized": True, "n_steps": 3, "action_masking": True}
AGENTS = [(DoubleDQN, TEXTBOOK), (DNDDQL, MIX), (DHDDQL, MIX | {"dueling": True}), (ClippedDoubleDQN, {})]


def trained(agent, objective, steps=60, **options):
    env = Noise(masked=options.get("action_masking", False))
    return agent("MlpPolicy", env, objective=objective, policy_kwargs=SMALL_NETWORK, **QUICK | options).learn(steps)


def rows_of(model, batch):
    """Each estimator's rows one by one, with rewards and values divided by the unit."""
    unit = float(model.q_net.returns.unit_size)
    for k in range(model.n_estimators):
        m = k % len(batch.rewards)
        for b in range(size := batch.rewards.shape[1]):
            row = m * size + b
            obs, next_obs = batch.observations[row][None], batch.next_observations[row][None]
            yield {
                "k": k,
                "obs": obs,
                "action": int(batch.actions[m, b]),
                "reward": float(batch.rewards[m, b]) / unit,
                "discount": float(batch.discounts[m, b]),
                "weight": (1 if batch.weights is None else float(batch.weights[m, b])) / size,
                "legal": [a for a in range(3) if batch.masks is None or batch.masks[row, a]],
                "next_legal": [a for a in range(3) if batch.masks is None or batch.next_masks[row, a]],
                "q": model.q_net.values(obs)[k, 0] / unit,
                "target_q": (model.q_net_target.values(obs)[k, 0] / unit).tolist(),
                "next": {
                    name: (network.values(next_obs)[:, 0] / unit).tolist()
                    for name, network in (("online", model.q_net), ("target", model.q_net_target))
                },
            }


def assert_gradient(model, row_loss):
    scramble(model)
    batch, _ = next(model.parts.replay.batches(1, 16))
    loss = sum(row["weight"] * row_loss(row) for row in rows_of(model, batch))
    weights = [*model.q_net.parameters(), *model.objective.parameters()]
    expected = th.autograd.grad(loss, weights)
    model.max_grad_norm = 1e9
    model.learner.update(batch)
    th.testing.assert_close([weight.grad for weight in weights], list(expected), rtol=2e-3, atol=2e-5)


def log_policy(values, legal, temperature):
    total = sum(math.exp((values[a] - max(values[b] for b in legal)) / temperature) for a in legal)
    return {a: (values[a] - max(values[b] for b in legal)) / temperature - math.log(total) for a in legal}


def munchausen_target(model, row):
    k = row["k"]
    selector, evaluator = row["next"][model.selector][k], row["next"][model.evaluator][(k + 1) % model.n_estimators]
    logs = log_policy(selector, row["next_legal"], 0.5)
    soft_value = sum(math.exp(log) * (evaluator[a] - 0.5 * log) for a, log in logs.items())
    bonus = max(0.5 * log_policy(row["target_q"], row["legal"], 0.5)[row["action"]], -0.6)
    return row["reward"] + 0.7 * bonus + row["discount"] * soft_value


def double_error(model, row):
    k = row["k"]
    best = max(row["next_legal"], key=row["next"][model.selector][k].__getitem__)
    next_value = row["next"][model.evaluator][(k + 1) % model.n_estimators][best]
    return (row["q"][row["action"]] - row["reward"] - row["discount"] * next_value) ** 2


SOFT = {"objective_kwargs": {"alpha": 0.7, "temperature": 0.5, "floor": -0.6}}


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize(("agent", "options"), AGENTS)
def test_munchausen(agent, options, eager):
    model = trained(agent, Munchausen, eager=eager, **SOFT | options)
    assert_gradient(model, lambda row: (row["q"][row["action"]] - munchausen_target(model, row)) ** 2)
    assert eager or model.learner.shortcuts.recorded_gradients.recordings


@pytest.mark.parametrize("returns", [{"n_quantiles": 5}, {"n_atoms": 41, "v_min": -40, "v_max": 40}])
def test_a_distribution_moves_to_the_objectives_target(returns):
    model = trained(DNDDQL, Munchausen, steps=200, learning_rate=0.05, **SOFT | MIX | returns)
    batch, _ = next(model.parts.replay.batches(1, 16))
    step = model.learner.step_for(batch)
    means = step.returns.target_mean(model.objective(step)[2]) / step.unit
    expected = [munchausen_target(model, row) for row in rows_of(model, batch)]
    np.testing.assert_allclose(means.flatten().cpu(), expected, atol=0.02 if "n_atoms" in returns else 1e-4)


@pytest.mark.parametrize(("agent", "options"), AGENTS[:3])
def test_a_penalty_on_q_follows_its_schedule_and_its_weight(agent, options):
    model = trained(agent, QPenalty, steps=0, **options)
    model.learn(200, lambda local, _: local["self"].num_timesteps <= 60)
    model.objective.weight = 2.0
    assert_gradient(model, lambda row: double_error(model, row) + 2 * (1 - 61 / 200) * row["q"][row["action"]] ** 2)


@pytest.mark.parametrize(("agent", "options"), AGENTS[:2])
def test_an_auxiliary_head(agent, options):
    model = trained(agent, RewardHead, objective_kwargs={"weight": 0.5}, **options)

    def row_loss(row):
        x = model.q_net.preprocess(row["obs"])[0]
        for depth, layer in enumerate(model.q_net.head.hidden):
            x = layer.weight[row["k"]] @ x + layer.bias[row["k"], :, 0]
            x = (th.layer_norm(x, [8]) if model.layer_norm and depth == 0 else x).relu()
        guess = model.objective.heads[row["k"]](x)[row["action"]]
        return double_error(model, row) + 0.5 * (guess - row["reward"]) ** 2

    assert_gradient(model, row_loss)


class Counting(Objective):
    def __init__(self):
        super().__init__()
        self.calls, self.steps = 0, []

    def forward(self, step):
        self.calls += 1
        self.steps.append(step.num_timesteps)
        if self.calls % 2:
            step.log("odd", 3)
        return super().forward(step)


def test_an_objectives_code_runs_at_every_update_and_changes_nothing_by_itself():
    model = trained(DNDDQL, Counting)
    assert model.objective.steps == list(range(24, 61, 4))
    model.train(4, 8)
    assert model.logger.name_to_value["train/odd"] == 3
    plain = trained(DNDDQL, None, eager=True)
    plain.train(4, 8)
    assert_same_weights(model, plain, atol=1e-5)


@pytest.mark.parametrize("owner", [lambda model: model.objective, lambda model: type(model.objective)])
def test_a_recorded_objective_sees_a_new_coefficient(owner):
    def run(eager):
        class Scaled(Objective):
            recordable, weight = True, 0.0

            def extra_loss(self, step):
                return self.weight * step.q_values.square().mean()

        model = trained(DoubleDQN, Scaled, steps=0, eager=eager)
        return model.learn(80, Watch(lambda m: m.num_timesteps == 50 and setattr(owner(m), "weight", 5.0)))

    assert_same_weights(run(eager=False), run(eager=True), atol=1e-4)


class Augmented(Objective):
    def build(self, sizes):
        self.sizes = sizes

    def row_loss(self, step, predicted, target):
        assert {key: part.shape[2:] for key, part in step.observations.items()} == self.sizes.observation_shape
        again = step.predict(step.observations)
        th.testing.assert_close(again, (step.q_values, step.features))
        assert again.features.shape[-1] == self.sizes.n_features
        return super().row_loss(step, step.taken(again.q_values), target)


@pytest.mark.parametrize("agent", [DNDDQL, ClippedDoubleDQN])
def test_predict_gives_each_estimator_its_own_rows(agent):
    own, plain = (
        agent("MultiInputPolicy", Noise(DICT), objective=each, dueling=True, **QUICK).learn(24)
        for each in (Augmented, None)
    )
    th.testing.assert_close(*([weight.grad for weight in each.q_net.parameters()] for each in (own, plain)))


@pytest.mark.parametrize("objective", [RewardHead, "auxiliary_head.RewardHead"])
def test_files_keep_an_objective_but_run_it_only_on_trust(objective, tmp_path):
    model = trained(Rainbow, objective)
    first = copy.deepcopy(model.objective.state_dict())
    model.objective.weight = 3.0
    model.save_checkpoint(tmp_path / "run")
    untrusted = Rainbow.load_checkpoint(tmp_path / "run", Noise())
    np.testing.assert_array_equal(untrusted.q_values(np.ones(3)), model.q_values(np.ones(3)))
    with pytest.raises(ValueError, match="Pass objective to load again"):
        untrusted.learn(10)
    untrusted.save_checkpoint(tmp_path / "again")

    model.train(5, 8)
    assert not th.equal(first["heads.0.weight"], model.objective.heads[0].weight)
    for name, way in (("run", {"trusted": True}), ("run", {"objective": RewardHead}), ("again", {"trusted": True})):
        loaded = Rainbow.load_checkpoint(tmp_path / name, Noise(), **way)
        loaded.train(5, 8)
        assert_same_weights(model, loaded)
        th.testing.assert_close(loaded.objective.state_dict(), model.objective.state_dict(), rtol=0, atol=0)
    assert Rainbow.load(tmp_path / "run", trusted=True, objective_kwargs={"weight": 9}).objective.weight == 9
    assert Rainbow.load(tmp_path / "run", Noise(), objective=None).learn(40).objective is None


class Centred(Objective):
    recordable = True

    def __init__(self, rate=0.1):
        super().__init__()
        self.register_buffer("mean", th.zeros(()))
        self.register_buffer("weight", th.tensor(rate))
        self.projection, self.calls = th.randn(3), 0

    def target(self, step):
        target, self.calls = super().target(step) - self.mean, self.calls + 1
        self.mean.lerp_(step.rewards.mean(), self.weight)
        return target


def test_an_objective_with_state_is_never_recorded_and_new_arguments_reach_it(tmp_path):
    with pytest.warns(UserWarning, match="keeps state"):
        model = trained(DoubleDQN, Centred)
    plain = trained(DoubleDQN, Centred, eager=True)
    assert (model.objective.calls, model.objective.mean.item()) == (10, pytest.approx(plain.objective.mean.item()))
    model.save(tmp_path / "model")
    loaded = DoubleDQN.load(tmp_path / "model", objective=Centred, objective_kwargs={"rate": 0.5}).objective
    assert (loaded.weight, loaded.mean, loaded.calls) == (0.5, model.objective.mean, 10)
    assert th.equal(loaded.projection, model.objective.projection)


def test_an_agents_own_keyword_reaches_its_objective_on_loading(tmp_path):
    class Mine(DoubleDQN):
        def __init__(self, *args, alpha=0.5, **kwargs):
            self.alpha = alpha
            super().__init__(*args, objective=Munchausen, objective_kwargs={"alpha": alpha}, **kwargs)

    Mine("MlpPolicy", Noise(), alpha=0.7, **QUICK).save(tmp_path / "model")
    assert Mine.load(tmp_path / "model", Noise()).learn(24).objective.alpha == 0.7
    assert Mine.load(tmp_path / "model", alpha=0.1).objective.alpha == 0.1


class Broadcasting(Objective):
    def next_value(self, step):
        return step.next_q_values.amax(-1, keepdim=True)


class FrozenSchedule(QPenalty):
    recordable = True


@pytest.mark.filterwarnings("ignore:sb3_double goes on without")
@pytest.mark.parametrize(
    ("objective", "options", "reason"),
    [
        (Broadcasting, {}, r"next_value must return .* \[1, 8\] here, not shape \[1, 8, 1\]"),
        (FrozenSchedule, {}, "Remove its recordable"),
        (QPenalty, {"compile": True}, "could freeze"),
        (QPenalty, {"objective_kwargs": {"wieght": 1}}, "Did you mean 'weight'"),
        (QPenalty(), {}, "subclass of Objective"),
        ("math.sqrt", {}, "no subclass"),
        ("nowhere.Idea", {}, "cannot be imported"),
        (None, {"objective_kwargs": {"weight": 1}}, "no effect without objective"),
    ],
)
def test_mistakes_are_named(objective, options, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        trained(DoubleDQN, objective, **options)


def test_train_in_sb3s_way_never_passes_options_by_in_silence():
    class Two(DNDDQL):
        train = DQN.train

    class One(DoubleDQN):
        train = DQN.train

    with pytest.raises(RuntimeError, match="would train them as one"):
        trained(Two, None)
    with pytest.warns(UserWarning, match="goes without standardize, prioritized"):
        trained(One, None, prioritized=True)


@pytest.mark.filterwarnings("error:.*draws its own batches")
def test_train_from_the_public_parts_is_the_agents_own():
    class Mine(DNDDQL):
        def train(self, gradient_steps, batch_size=100):
            for batch, set_priorities in self.training_batches(gradient_steps, batch_size):
                step = self.learner.step_for(batch)
                errors = step.q_taken - step.rewards - step.discounts * step.next_value
                self.learner.minimize((batch.weights * errors.square()).mean(1).sum(), step)
                set_priorities(errors.detach().abs())

    assert_same_weights(*(trained(agent, None, conservative=0.5, **MIX) for agent in (Mine, DNDDQL)), atol=1e-4)


class Distilling(Objective):
    def __init__(self, weight=1.0):
        super().__init__()
        self.weight, self.distance = weight, th.nn.functional.mse_loss

    def build(self, sizes):
        self.sizes, self.offset = sizes, np.random.default_rng().normal()
        self.register_buffer("projection", th.tensor(np.random.default_rng().normal(size=(3, 2))).float())
        self.head = th.nn.Linear(sizes.n_features, 2)

    def extra_loss(self, step):
        return self.weight * self.distance(self.head(step.features), step.observations @ self.projection + self.offset)


@pytest.mark.filterwarnings("error")
def test_a_file_holds_what_an_objective_never_changed(tmp_path, monkeypatch):
    model = trained(DoubleDQN, Distilling)
    model.save_checkpoint(tmp_path / "run")
    monkeypatch.setattr(Distilling.__init__, "__defaults__", (5.0,))
    loaded = DoubleDQN.load_checkpoint(tmp_path / "run", Noise(), objective=Distilling)
    for each in (model, loaded):
        each.train(5, 8)
    assert_same_weights(model, loaded)
