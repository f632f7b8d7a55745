"""Replay: one timeline of transitions, and samplers that draw from it."""

from sb3_double.replay.buffer import PrioritizedReplayBuffer, TimelineReplayBuffer

__all__ = ["PrioritizedReplayBuffer", "TimelineReplayBuffer"]
