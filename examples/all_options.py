"""Every part at once, on MinAtar's Breakout. Needs the minatar extra."""

import gymnasium as gym
import minatar.gym
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_double import DNDDQL

minatar.gym.register_envs()
env = gym.make("MinAtar/Breakout-v1")
model = DNDDQL("CnnPolicy", env, dueling=True, prioritized=True, n_steps=3, n_atoms=51, noisy=True, seed=0, verbose=1)
model.learn(1_000_000, log_interval=500)

# MinAtar has no time limit, and a greedy agent can play for ever.
evaluation_env = Monitor(gym.make("MinAtar/Breakout-v1", max_episode_steps=10_000))
evaluation_env.reset(seed=1_000)
mean, deviation = evaluate_policy(model, evaluation_env, n_eval_episodes=30, deterministic=True)
print(f"Final score: {mean:.1f} ± {deviation:.1f}")
