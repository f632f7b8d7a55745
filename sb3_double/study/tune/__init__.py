"""`sb3-double tune`: searches for settings."""
