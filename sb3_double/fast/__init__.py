"""Quicker ways to the same update and the same actions. Everything works with this folder deleted."""
