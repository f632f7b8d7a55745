"""Brings what older formats hold into the present one, before anything is built from it."""

from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from sb3_double.networks.extractors import GridExtractor
from sb3_double.networks.policies import CnnPolicy, MultiInputPolicy
from sb3_double.networks.storable import require_fitting
from sb3_double.options import OPTIONS
from sb3_double.parts.building import make_policy
from sb3_double.settings import Settings, Values

_CHOSEN_FOR_EACH_RUN_IN_2 = {
    *("learning_rate", "learning_rate_steps", "train_freq", "gradient_steps", "learning_starts", "buffer_size"),
    *("target_update_interval", "longest_hold", "exploration_initial_eps", "exploration_max_steps"),
}
_ADDED_IN_3: Values = {"updates_per_step": 0.25, "greedy_returns": False, "gamma_candidates": None, "overlap": False}
_ADDED_IN_3 |= {"memory": False, "memory_window": None, "bins": None, "coupled": False}
_ADDED_IN_3 |= {"acting": "mean", "n_targets": 1, "bootstrap_probability": 1.0, "one_learner": False}
_ADDED_IN_3 |= {"prior_scale": None, "implicit_quantiles": None}
_COUNTERS_IN_2 = {"num_timesteps": "step", "total_timesteps": "last_step", "exploration_rate": "epsilon"}


def migrated(data: Values, file_format: int) -> Values:
    for migrate in (_from_1, _from_2)[file_format - 1 :]:
        data = migrate(data)
    return data


def _from_1(data: Values) -> Values:
    """It does not say which settings the user gave, so all of them stay. Later options get what was then the case."""
    settings = {name: option.default for name, option in OPTIONS.items()}
    settings |= {"standardize": False, "layer_norm": False} | data["settings"]
    clock = data["progress"] | {"ramps": data["ramps"]}
    return data | {"settings": settings, "given": list(settings), "clock": clock, "learner": None, "holds": {}}


def _from_2(data: Values) -> Values:
    """It has the state by SB3's names, and knows of each setting only whether it was given."""
    progress, clock, learner, inputs = data["progress"], data["clock"], data["learner"], data.get("inputs")
    settings, given = data["settings"] | {"exploration_schedule": data.get("own_exploration")}, set(data["given"])
    settings, given = settings | _ADDED_IN_3, given - _ADDED_IN_3.keys()
    if settings.get("exploration_steps"):
        given.discard("exploration_fraction")
    if (settings.get("optimizer_kwargs") or settings.get("policy_kwargs", {}).get("optimizer_kwargs") or {}).get(
        "weight_decay"
    ):
        settings["weight_decay"] = 0.0  # it came on top of the optimizer's
    origins = {name: "run" if name in _CHOSEN_FOR_EACH_RUN_IN_2 else "default" for name in settings}
    plan = {
        "is_offline": clock.get("is_offline_run", False),
        "follows_offline": clock.get("has_learned_offline", False),
    }
    objective = learner and learner["objective"]
    return data | {
        "settings": settings,
        "origins": origins | dict.fromkeys(given, "user"),
        "plan": plan | ({"steps": progress["total_timesteps"]} if progress.get("total_timesteps") else {}),
        "run": clock | {_COUNTERS_IN_2.get(name, name): value for name, value in progress.items()},
        "collector": {
            "inputs": inputs and {name: inputs[name] for name in ("space", "transposed")},
            "normalization": data["normalization"] or (inputs and inputs["normalization"]),
            "last_obs": progress.get("last_observation"),
            "last_raw_obs": progress.get("last_original_observation"),
        },
        "actor": data["holds"],
        "horizons": None,
        "replay": {"n_logged": clock.get("n_logged", 0)},
        "objective": objective and objective | {"contents": objective["changed"]},
    }


def with_extractor_of_its_time(settings: Settings, weights: Values, file_format: int) -> Settings:
    """Format 1 had another default extractor for float pictures, mid-sized ones and grids in a Dict."""
    policy, kwargs = settings.task.policy_class, settings.policy_kwargs
    if file_format > 1 or "features_extractor_class" in kwargs or not issubclass(policy, CnnPolicy | MultiInputPolicy):
        return settings
    try:
        require_fitting(lambda: make_policy(settings, 0), weights)
    except (ValueError, TypeError):
        for_array = NatureCNN if "q_net.features_extractor.cnn.2.weight" in weights else GridExtractor
        former = CombinedExtractor if issubclass(policy, MultiInputPolicy) else for_array
        return settings.with_value("policy_kwargs", kwargs | {"features_extractor_class": former})
    return settings
