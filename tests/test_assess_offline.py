"""`assess_offline`, against exact returns."""

import math

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import DIALS, IMAGE, NESTED, VECTOR, Chain, Noise
from test_assess import AIMED, Aiming
from test_offline import logged

from sb3_double import DoubleDQN, SpacesOnly


@pytest.fixture(autouse=True)
def small_simulator(monkeypatch):
    monkeypatch.setattr("sb3_double.assessment.simulator._N_UPDATES", 200)
    monkeypatch.setattr("sb3_double.assessment.simulator._STEPS_FOR_EACH_MEMBER", 4_000)


def following(rule, env, **options):
    class Fixed(DoubleDQN):
        def predict(self, observation, state=None, *args, **kwargs):
            return rule(observation), state

    return Fixed("MlpPolicy", env, **options)


def exact_return(actions):
    chain, values = Chain(), np.zeros(3)
    for _ in range(3):
        values = (chain.rewards + chain.moves[..., :3] @ values)[range(3), actions]
    return values.mean()


@pytest.mark.parametrize(("actions", "verdict"), [([0, 0, 0], "better"), ([0, 1, 1], "worse")])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_the_estimate_holds_the_exact_return(actions, verdict, has_probabilities):
    episodes = [vars(each) for each in logged(Chain(), 3_000)]
    for episode in episodes if has_probabilities else ():
        episode["action_probabilities"] = [0.5] * len(episode["actions"])
    result = following(np.array(actions).take, Chain()).assess_offline(episodes)
    low, high = result.interval
    assert low < exact_return(actions) < high < low + 0.3 and result.verdict == verdict
    assert result.log_return == pytest.approx(np.mean([sum(episode["rewards"]) for episode in episodes]))
    assert (result.unsupported, result.agreement) == (0, pytest.approx(0.5, abs=0.03))
    assert ("probabilities" in str(result)) == has_probabilities


def test_an_untried_action_gets_no_verdict_even_with_probabilities():
    episodes = [vars(each) for each in logged(Chain(), 600, lambda state: 1)]
    episodes = [each | {"action_prob": np.ones(len(each["actions"]))} for each in episodes]
    result = following(np.array([1, 0, 0]).take, Chain()).assess_offline(episodes)
    assert result.verdict == "unknown" and result.unsupported == pytest.approx(1 - result.agreement, abs=0.02)


def test_probabilities_undo_what_the_logger_knew_and_the_log_lacks():
    """Action 1 costs 0.2, but was mostly taken for customers who buy anyway."""
    rng = np.random.default_rng(0)
    buys = rng.random(4_000) < 0.5
    actions = rng.random(4_000) < np.where(buys, 0.8, 0.2)
    table = pd.DataFrame({"obs": 0, "action": actions, "reward": buys - 0.2 * actions, "terminated": True})
    table["propensity"] = np.where(actions == buys, 0.8, 0.2)
    model = following(np.ones_like, SpacesOnly(spaces.Discrete(1), spaces.Discrete(2)))
    result = model.assess_offline(table)
    assert result.verdict == "worse" and result.estimate == pytest.approx(0.3, abs=0.03)
    with pytest.raises(ValueError, match=r"Episode 0: action_probabilities\[0\] is not in"):
        model.assess_offline(table.assign(propensity=80))


@pytest.mark.parametrize(("gains", "is_better"), [([0.1, 0.5, 10, 2], True), ([0, 0, -1, 0], False)])
def test_a_random_log_of_cartpole_ranks_two_rules(gains, is_better):
    env = gym.make("CartPole-v1")
    env.legal_actions = lambda: None
    model = following(lambda obs: (obs @ gains > 0).astype(int), env)
    assert (model.assess_offline(logged(env, 150)).verdict == "better") == is_better


@pytest.mark.parametrize(("space", "read"), AIMED[:2])
def test_continuous_and_nested_actions(space, read):
    env = Aiming(space, read)
    env.legal_actions = lambda: None
    model = DoubleDQN("MlpPolicy", env, gamma=0, seed=0)
    model.add_episodes(episodes := [vars(each) | {"actions": list(each.actions)} for each in logged(env, 200)])
    result = model.learn_offline(300).assess_offline(episodes)
    assert result.verdict == "better" and result.estimate == pytest.approx(model.assess().score, abs=0.3)


def test_the_policy_sees_normalised_observations():
    seen = []
    env = VecNormalize(make_vec_env(Noise), training=False)
    env.obs_rms.mean += 5
    following(lambda obs: seen.append(obs.max()) or np.zeros(len(obs), int), env).assess_offline(logged(Noise(), 10))
    assert max(seen) <= -3.9


def test_masks_dials_and_nested_observations_leave_the_model_alone():
    env = Noise(NESTED, masked=True, actions=DIALS)
    model = DoubleDQN("MultiInputPolicy", env, seed=0)
    episodes = list(logged(env, 30, lambda _: DIALS.start + [mask.argmax() for mask in env.masks]))
    assert model.assess_offline(episodes).verdict == "unknown" and not model.replay_buffer.size()


@pytest.mark.parametrize(
    ("space", "options", "n_episodes", "reason"),
    [(IMAGE, {}, 6, "this large"), (VECTOR, {"memory": "gru"}, 6, "memory"), (VECTOR, {}, 2, "at least 5 episodes")],
)
def test_what_cannot_be_simulated_is_unknown_and_says_why(space, options, n_episodes, reason):
    result = DoubleDQN("MlpPolicy", Noise(space), **options).assess_offline(logged(Noise(space), n_episodes))
    assert (result.verdict, result.interval) == ("unknown", (-math.inf, math.inf)) and reason in str(result)
