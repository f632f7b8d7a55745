"""Train AutoDQN on CartPole, and score it."""

from stable_baselines3.common.env_util import make_vec_env

from sb3_double import AutoDQN, evaluate_policy

model = AutoDQN("MlpPolicy", "CartPole-v1", seed=0).learn(30_000, progress_bar=True)
mean, deviation = evaluate_policy(model, make_vec_env("CartPole-v1", seed=1000), n_eval_episodes=20)
print(f"Final score over 20 episodes: {mean:.1f} ± {deviation:.1f} (the most is 500)")
