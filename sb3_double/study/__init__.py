"""The `sb3-double` command: comparisons of agents, their reports, and searches for settings."""
