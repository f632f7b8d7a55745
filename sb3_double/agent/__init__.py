"""The SB3 subclass and its parts."""
