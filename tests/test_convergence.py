"""Agents reach the exact Q* of a stochastic task with terminations and time limits."""

import numpy as np
import pytest
from gymnasium.wrappers import TransformReward
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from tasks import Chain

from sb3_double import (
    C51,
    DHDDQL,
    DNDDQL,
    EBQL,
    IQN,
    AutoDQN,
    AveragedDQN,
    BootstrappedDQN,
    ClippedDoubleDQN,
    ComposedDQN,
    DoubleDQN,
    DuelingDQN,
    MaxminDQN,
    Rainbow,
    StepSchedule,
)

STEPS = 12_000
# Sampling alone leaves an error of about 0.03. Taking time limits for terminations costs more than 0.4.
TOLERANCE = 0.09


@pytest.mark.parametrize(
    ("agent", "options", "scale"),
    [
        (ComposedDQN, {}, 1e-4),
        (DoubleDQN, {}, 1e4),
        (AutoDQN, {"exploration_initial_eps": 0.6, "exploration_final_eps": 0.6, "longest_hold": 1}, 1e-4),
        (DuelingDQN, {}, 1e4),
        (DNDDQL, {}, 1e-4),
        (DHDDQL, {}, 1e4),
        (ClippedDoubleDQN, {}, 1e-4),
        (C51, {}, 1e4),
        (Rainbow, {}, 1e-4),
        (MaxminDQN, {}, 1e4),
        (AveragedDQN, {"target_update_interval": 72}, 1e-4),
        (EBQL, {}, 1e4),
        (BootstrappedDQN, {"n_estimators": 3, "bootstrap_probability": 0.9, "prior_scale": 5}, 1e-4),
        (IQN, {"n_quantiles": 8}, 1e4),
        (Rainbow, {"n_steps": 1, "action_masking": True}, 1e4),
        (DNDDQL, {"dueling": True, "prioritized": True, "n_steps": 3, "n_atoms": 51, "noisy": True}, 1e-4),
        (DHDDQL, {"partition": "episode", "prioritized": "rank", "n_steps": 2, "dueling": "max"}, 1e-4),
        (ClippedDoubleDQN, {"target_rule": "maxmin", "n_estimators": 3, "n_atoms": 31, "action_masking": True}, 1e4),
        (DNDDQL, {"n_quantiles": 16, "partition": "transition"}, 1e4),
        (DoubleDQN, {"precision": "bfloat16"}, 1e-4),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
@pytest.mark.filterwarnings("ignore:precision")
def test_reaches_the_exact_values(agent, options, scale):
    # Uncorrected n-step returns are right only where the actions do not change the return.
    given = agent.preset | options
    env = Chain(
        actions_matter=given.get("n_steps", 1) == 1 or "greedy_returns" in given, masked="action_masking" in options
    )
    model = agent(
        "MlpPolicy",
        TransformReward(env, lambda reward: scale * reward),
        gamma=Chain.GAMMA,
        learning_rate=StepSchedule(0.02, 0, STEPS),
        buffer_size=STEPS,
        batch_size=128,
        train_freq=12,
        policy_kwargs={"net_arch": [16]},
        seed=0,
        **{"exploration_initial_eps": 1.0, "exploration_final_eps": 1.0, "target_update_interval": 240} | options,
    ).learn(STEPS)
    errors = np.abs(model.q_values(np.arange(3)) / scale - env.optimal_values())
    assert errors[:, env.legal].max() < TOLERANCE


@pytest.mark.slow
def test_her_solves_bit_flipping_where_plain_replay_fails():
    def success_rate(**options):
        env = Monitor(BitFlippingEnv(n_bits=14, max_steps=14))
        model = DNDDQL("MultiInputPolicy", env, gamma=0.9, seed=0, **options).learn(12_000)
        _, lengths = evaluate_policy(model, env, 40, return_episode_rewards=True)
        return np.mean(np.array(lengths) < 14)

    assert success_rate(replay_buffer_class=HerReplayBuffer) > 0.8
    assert success_rate() < 0.3
