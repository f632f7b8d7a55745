"""An agent's settings: what the user gave, the defaults for the rest, and the checks between them."""

from sb3_double.settings.resolved import Settings

__all__ = ["Settings"]
