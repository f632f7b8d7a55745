"""Double learning for Stable-Baselines3."""
