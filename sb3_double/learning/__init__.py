"""The maths of one update. It takes any network of the right shape, and imports no SB3."""
