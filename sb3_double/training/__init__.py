"""The learner and what it owns beside the networks: their scales, the objective, and the log of its updates."""
