"""An agent's settings: what the user gave, the defaults for the rest, and the checks between them."""

from sb3_double.settings.draft import Choice, Draft, Plan, Rule, Task
from sb3_double.settings.resolve import Settings, resolve
from sb3_double.validation import Values

__all__ = ["Choice", "Draft", "Plan", "Rule", "Settings", "Task", "Values", "resolve"]
