"""Double DQN, Deep Double Q-learning, C51 and Rainbow for Stable-Baselines3."""

from importlib.metadata import version

from sb3_double.adapters.gymnasium_vector import GymnasiumVecEnv
from sb3_double.adapters.masks import RecordActionMasks
from sb3_double.adapters.wrapping import FlattenNested, SpacesOnly
from sb3_double.agent.algorithm import ComposedDQN
from sb3_double.agent.resuming import ResumeCallback
from sb3_double.learning.objective import Objective, Sizes
from sb3_double.learning.step import Step
from sb3_double.networks.extractors import GridExtractor
from sb3_double.networks.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_double.overestimation import OverestimationCallback, measure_overestimation
from sb3_double.playing import evaluate_policy
from sb3_double.presets import (
    C51,
    DHDDQL,
    DNDDQL,
    EBQL,
    IQN,
    AutoDQN,
    AveragedDQN,
    BootstrappedDQN,
    ClippedDoubleDQN,
    DoubleDQN,
    DuelingDQN,
    MaxminDQN,
    Rainbow,
)
from sb3_double.replay import PrioritizedReplayBuffer, TimelineReplayBuffer
from sb3_double.schedules import StepSchedule

__version__ = version("sb3-double")

__all__ = [
    "C51",
    "DHDDQL",
    "DNDDQL",
    "EBQL",
    "IQN",
    "AutoDQN",
    "AveragedDQN",
    "BootstrappedDQN",
    "ClippedDoubleDQN",
    "CnnPolicy",
    "ComposedDQN",
    "DoubleDQN",
    "DuelingDQN",
    "FlattenNested",
    "GridExtractor",
    "GymnasiumVecEnv",
    "MaxminDQN",
    "MlpPolicy",
    "MultiInputPolicy",
    "Objective",
    "OverestimationCallback",
    "PrioritizedReplayBuffer",
    "Rainbow",
    "RecordActionMasks",
    "ResumeCallback",
    "Sizes",
    "SpacesOnly",
    "Step",
    "StepSchedule",
    "TimelineReplayBuffer",
    "evaluate_policy",
    "measure_overestimation",
]
