"""ALE's vector environment against its single one."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from tasks import QUICK

from sb3_double import DoubleDQN, measure_overestimation
from sb3_double.native_atari import NativeAtariVecEnv

GAME = "SpaceInvadersNoFrameskip-v4"
PLAIN_START = {"noop_max": 0, "use_fire_reset": False}


def play_a_game(env):
    rng, steps = np.random.default_rng(0), []
    env.reset()
    while not steps or "episode" not in steps[-1][-1]:
        action = rng.integers(6)
        steps.append((action, *(column[0] for column in env.step(np.array([action])))))
    return steps


@pytest.mark.parametrize("for_training", [True, False])
def test_rewards_lives_and_the_score_are_the_emulators(for_training):
    options = {"terminal_on_life_loss": for_training, "clip_reward": for_training}
    steps = play_a_game(NativeAtariVecEnv(GAME, **options, **PLAIN_START))
    single, score = gym.make(GAME, frameskip=4), 0
    lives = single.reset()[1]["lives"]
    for action, _, reward, done, _ in steps:
        _, raw_reward, terminated, _, info = single.step(action)
        assert reward == (np.sign(raw_reward) if for_training else raw_reward)
        assert done == (terminated or (for_training and 0 < info["lives"] < lives))
        score, lives = score + raw_reward, info["lives"]
    assert terminated
    assert sum(step[3] for step in steps) == (3 if for_training else 1)
    assert steps[-1][-1]["episode"]["r"] == score > 5


def test_the_frame_cap_is_a_truncation_with_the_true_last_frames():
    steps = play_a_game(NativeAtariVecEnv(GAME, max_num_frames_per_episode=400, **PLAIN_START))
    (_, before, *_), (_, first_of_next, _, done, info) = steps[-2:]
    assert (len(steps), done, info["TimeLimit.truncated"]) == (100, True, True)
    assert (info["terminal_observation"][:3] == before[1:]).all()
    assert (first_of_next[:3] != before[1:]).any()


def test_seeds_decide_the_game():
    def frames(seed):
        env = NativeAtariVecEnv("ALE/Breakout-v5", 2)
        env.seed(seed)
        env.reset()
        return np.array([env.step(actions)[0] for actions in np.random.default_rng(0).integers(4, size=(50, 2))])

    assert (frames(2**32 - 2) == frames(2**32 - 2)).all()
    assert (frames(1) != frames(5)).any()


def test_an_agent_trains_on_shared_frames_and_is_evaluated():
    env = NativeAtariVecEnv("ALE/Pong-v5", 2, max_num_frames_per_episode=120)
    model = DoubleDQN("CnnPolicy", env, gamma=0.5, **QUICK).learn(80)
    store = model.replay_buffer.timeline.stores[""]
    assert len(set(map(id, [*store.before[:80].flat, *store.after[:80].flat]))) < 90
    assert len(model.ep_info_buffer) == 2
    assert np.isfinite(measure_overestimation(model, env, n_episodes=2).bias)
    assert evaluate_policy(model, env, 2) == (0, 0)


@pytest.mark.parametrize(
    ("env_id", "options", "reason"),
    [("CartPole-v1", {}, "no Atari game"), (GAME, {"episodic_life": True}, "terminal_on_life_loss")],
)
def test_bad_arguments(env_id, options, reason):
    with pytest.raises(ValueError, match=reason):
        NativeAtariVecEnv(env_id, **options)
