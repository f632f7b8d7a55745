"""Files that cannot be destroyed, run no code, and are refused when they are wrong."""

import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import ConstantSchedule, FloatSchedule, LinearSchedule
from tasks import DICT, IMAGE, QUICK, VECTOR, BatchNormExtractor, Counter, Noise, assert_same_weights, stored

from sb3_double import C51, DNDDQL, DoubleDQN, Rainbow, StepSchedule

SAVES = ["save", "save_replay_buffer", "save_checkpoint"]


@pytest.fixture
def model():
    return DoubleDQN("MlpPolicy", Noise(), **QUICK).learn(60)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.zip"


@pytest.fixture
def no_unpickling(monkeypatch):
    monkeypatch.setattr("cloudpickle.loads", lambda *_: pytest.fail("unpickled"))


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    values = json.loads(members[member])
    change(values)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {member: json.dumps(values)}).items():
            archive.writestr(name, content)


@pytest.mark.slow
def test_a_few_kills_while_saving():
    script = Path(__file__).parents[1] / "benchmarks" / "endurance.py"
    command = [sys.executable, script, "kills", "--kills", "6"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "6 kills: 0 unreadable files" in result.stdout


@pytest.mark.parametrize("method", SAVES)
def test_a_full_disk_leaves_the_old_file(model, path, method):
    resource = pytest.importorskip("resource")
    getattr(model, method)(path)
    good, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    previous = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for share in (0.01, 0.3, 0.6, 0.99):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(good)), limits[1]))
        try:
            with pytest.raises(OSError, match="too large"):
                getattr(model, method)(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert path.read_bytes() == good
    signal.signal(signal.SIGXFSZ, previous)
    assert list(path.parent.iterdir()) == [path]


def test_an_unpicklable_attribute_leaves_the_old_file_and_can_be_excluded(model, path):
    model.save(path)
    good, model.lock = path.read_bytes(), threading.Lock()
    with pytest.raises(TypeError, match="lock"):
        model.save(path)
    assert path.read_bytes() == good
    model.save(path, exclude=["lock"], include=["replay_buffer"])
    assert DoubleDQN.load(path).replay_buffer.size() == 60


def test_excluding_an_option_cannot_change_the_network(model, path):
    model.save(path, exclude=["layer_norm", "standardize"])
    np.testing.assert_array_equal(DoubleDQN.load(path).q_values(np.ones(3)), model.q_values(np.ones(3)))


def test_only_the_filled_part_is_written(path):
    DoubleDQN("MlpPolicy", "CartPole-v1", buffer_size=10**6, prioritized=True).learn(8).save_replay_buffer(path)
    assert path.stat().st_size < 10_000


def test_saving_a_buffer_makes_no_copy_of_it(path):
    pictures = Noise(spaces.Box(0, 255, (1, 84, 84), np.uint8))
    model = DoubleDQN("CnnPolicy", pictures, buffer_size=3_000, learning_starts=3_000).learn(3_000)
    tracemalloc.start()
    model.save_replay_buffer(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 0.05 * path.stat().st_size


def test_paths_follow_sb3s_habits(model, tmp_path):
    model.save(str(tmp_path / "new" / "model"))
    (tmp_path / "new" / "model").mkdir()  # as in the Zoo's run folders
    assert_same_weights(model, DoubleDQN.load(tmp_path / "new" / "model"))
    (tmp_path / "link.zip").symlink_to(tmp_path / "new" / "model.zip")
    model.save(tmp_path / "link.zip")
    assert (tmp_path / "link.zip").is_symlink()
    model.save(stream := io.BytesIO())
    assert_same_weights(model, DoubleDQN.load(stream))
    with pytest.raises(FileNotFoundError, match="nothing"):
        DoubleDQN.load(tmp_path / "nothing")


def test_a_file_holds_plain_values_and_public_names(path):
    kwargs = {
        "activation_fn": th.nn.Tanh,
        "optimizer_class": th.optim.RMSprop,
        "optimizer_kwargs": {"eps": np.float64(0.1)},
    }
    model = Rainbow("MultiInputPolicy", Noise(DICT), policy_kwargs=kwargs, **QUICK).learn(40)
    model.save_checkpoint(path)
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("data"))["attributes"] == {}
        assert b"pickle" not in archive.read("data") + archive.read("replay_buffer")
        assert not any(b"sb3_double." in archive.read(name) for name in archive.namelist())
    assert_same_weights(model, Rainbow.load(path))


def zoo_schedule():
    from rl_zoo3 import linear_schedule

    return linear_schedule(0.01)


@pytest.mark.usefixtures("no_unpickling")
@pytest.mark.parametrize(
    "make",
    [
        lambda: ConstantSchedule(0.01),
        lambda: FloatSchedule(LinearSchedule(0.01, 0, 0.5)),
        lambda: StepSchedule(0.01, 0, 99),
        zoo_schedule,
    ],
)
def test_known_schedules_and_imported_extractors_need_no_trust(make, path):
    kwargs = {"features_extractor_class": BatchNormExtractor}
    DoubleDQN("MlpPolicy", Noise(), make(), policy_kwargs=kwargs, **QUICK).save(path)
    rewrite(
        path,
        "data",
        lambda data: data["settings"]["policy_kwargs"]["features_extractor_class"].update(module="__main__"),
    )
    loaded = DoubleDQN.load(path, Noise()).learn(40)
    assert loaded.lr_schedule(0.7) == make()(0.7)
    assert isinstance(loaded.q_net.features_extractor, BatchNormExtractor)


def test_an_unknown_extractor_asks_for_an_import_or_for_trust(path):
    DoubleDQN("MlpPolicy", Noise(), policy_kwargs={"features_extractor_class": BatchNormExtractor}).save(path)
    rewrite(
        path,
        "data",
        lambda data: data["settings"]["policy_kwargs"]["features_extractor_class"].update(name="Elsewhere"),
    )
    with pytest.raises(ValueError, match=r"'Elsewhere'.*Import it.*trusted=True"):
        DoubleDQN.load(path)
    assert isinstance(DoubleDQN.load(path, trusted=True).q_net.features_extractor, BatchNormExtractor)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learning_rate", lambda remaining: 0.01 * remaining),
        ("target_rule", lambda selector, evaluator, learner: (0, selector[0].argmin(-1))),
        ("target_rule", "test_targets.worst_action"),
    ],
)
def test_a_users_function_is_needed_only_to_train_on(name, value, path):
    model = DoubleDQN("MlpPolicy", Noise(), **QUICK, **{name: value}).learn(40)
    model.save(path)
    untrusted = DoubleDQN.load(path, Noise())
    np.testing.assert_array_equal(untrusted.q_values(np.ones(3)), model.q_values(np.ones(3)))
    with pytest.raises(ValueError, match=f"Pass {name} to load again.*trusted=True"):
        untrusted.learn(40)
    untrusted.save(path)
    given, trusted = (DoubleDQN.load(path, Noise(), **how).learn(40) for how in ({name: value}, {"trusted": True}))
    assert_same_weights(given, trusted)


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


def test_loading_runs_no_code(model, path):
    marker = path.with_name("marker")
    model.note, model.table = Touch(marker), {1: (np.arange(3), "text")}
    model.save(path)
    with pytest.warns(UserWarning, match="note needs 'Touch'"):
        np.testing.assert_equal(DoubleDQN.load(path).table, model.table)

    buffer = path.with_name("buffer.pkl")
    buffer.write_bytes(pickle.dumps(Touch(marker)))
    with pytest.raises(ValueError, match="trusted=True"):
        model.load_replay_buffer(buffer)

    other = path.with_name("weights.zip")
    DoubleDQN("MlpPolicy", Noise()).save(other)
    with zipfile.ZipFile(other, "a") as archive, archive.open("extra.pth", "w") as member:
        th.save(Touch(marker), member)
    with pytest.raises(ValueError, match="trusted=True"):
        DoubleDQN.load(other)

    assert not marker.exists()
    DoubleDQN.load(path, trusted=True)
    assert marker.exists()


def test_a_file_cannot_name_just_any_class_or_replace_a_method(model, path):
    model.save(path)
    rewrite(path, "data", lambda data: data["attributes"].update(predict=1, target_rule="os.system"))
    loaded = DoubleDQN.load(path)
    assert (loaded.target_rule, callable(loaded.predict)) == ("double", True)
    rewrite(
        path,
        "data",
        lambda data: data["settings"].update(optimizer={"$": "class", "module": "subprocess", "name": "Popen"}),
    )
    with pytest.raises(ValueError, match="Popen"):
        DoubleDQN.load(path)


def test_wrong_files_are_refused(model, path):
    model.save(path)
    with pytest.raises(TypeError, match="Did you mean 'gamma'"):
        DoubleDQN.load(path, gama=0.5)
    with pytest.raises(ValueError, match="gamma"):
        DoubleDQN.load(path, gamma=2)
    with pytest.raises(ValueError, match="dueling cannot change"):
        DoubleDQN.load(path, dueling=True)
    with pytest.raises(ValueError, match=r"DoubleDQN\.load"):
        DNDDQL.load(path)
    with pytest.raises(ValueError, match="Observation spaces do not match"):
        DoubleDQN.load(path, Counter())
    with pytest.raises(ValueError, match="holds a model, not a checkpoint"):
        DoubleDQN.load_checkpoint(path, Noise())
    with pytest.raises(ValueError, match="holds a model, not a replay buffer"):
        model.load_replay_buffer(path)
    rewrite(path, "sb3_double.json", lambda header: header.update(format=4))
    with pytest.raises(ValueError, match="newer format 4"):
        DoubleDQN.load(path)
    DQN("MlpPolicy", Noise()).save(path)
    with pytest.raises(ValueError, match="from_dqn"):
        DoubleDQN.load(path)


def test_cut_off_and_damaged_files_are_refused_and_nothing_is_lost(model, path):
    model.save_checkpoint(path)
    whole, buffer = path.read_bytes(), model.replay_buffer
    spot = whole.index(stored(model).observations[5].numpy().tobytes())
    for broken in (b"", whole[: len(whole) // 2], whole[:-5], whole[:spot] + b"x" + whole[spot + 1 :]):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match="cut off, damaged"):
            DoubleDQN.load_checkpoint(path, Noise())
        with pytest.raises(ValueError, match="cut off, damaged"):
            model.load_replay_buffer(path)
    assert model.replay_buffer is buffer


@pytest.mark.parametrize(
    ("env", "options", "reason"),
    [
        (Counter, {}, "observation_space"),
        (lambda: Noise(first_action=1), {}, "action_space"),
        (lambda: make_vec_env(Noise, 2), {}, "n_envs"),
        (Noise, {"action_masking": True}, "masks"),
    ],
)
def test_a_buffer_from_another_task_is_refused(model, path, env, options, reason):
    model.save_replay_buffer(path)
    with pytest.raises(ValueError, match=reason):
        DoubleDQN("MlpPolicy", env(), **options).load_replay_buffer(path)


def test_settings_passed_to_load_reach_the_buffer(path):
    DoubleDQN("MlpPolicy", Counter(), n_steps=2, gamma=0.5).learn(8).save_checkpoint(path)
    loaded = DoubleDQN.load_checkpoint(path, Counter(), gamma=0.9, n_steps=5, buffer_size=4)
    assert stored(loaded).rewards[0] == pytest.approx(1 + 0.9 + 0.81 + 0.729 + 0.6561)
    assert loaded.replay_buffer.size() == 8


@pytest.mark.parametrize(
    "changes",
    [
        {"prioritized": "rank"},
        {"partition": "episode"},
        {"compress_frames": True},
        {"optimizer": "sgd"},
        {"shared_batch": True, "identical_init": False},
    ],
)
def test_a_run_can_go_on_with_other_options(path, changes):
    model = DNDDQL("CnnPolicy", Noise(IMAGE), **QUICK | {"buffer_size": 50, "train_freq": 8}).learn(60)
    model.save_checkpoint(path)
    loaded = DNDDQL.load_checkpoint(path, Noise(IMAGE), **changes)
    th.testing.assert_close(stored(loaded), stored(model))
    assert loaded.learn(16, reset_num_timesteps=False)._n_updates == model._n_updates + 2


def test_a_new_range_replaces_the_stored_one(path):
    C51("MlpPolicy", Noise(), **QUICK).learn(40).save(path)
    with pytest.warns(UserWarning, match="stretch"):
        assert C51.load(path, v_min=-3, v_max=7).return_range == (-3, 7)


def test_dropping_the_partition_gives_every_estimator_every_transition(path):
    DNDDQL("MlpPolicy", Noise(), prioritized=True, partition="transition", **QUICK).learn(100).save_checkpoint(path)
    loaded = DNDDQL.load_checkpoint(path, Noise(), partition=None).learn(4, reset_num_timesteps=False)
    assert [np.count_nonzero(sampler.errors) for sampler in loaded.replay_buffer.samplers] == [104, 104]


def test_a_buffer_built_for_another_agent_is_refused_and_a_file_adapts_it(model, path):
    other = DNDDQL("MlpPolicy", Noise(), **QUICK)
    other.replay_buffer = model.replay_buffer
    with pytest.raises(ValueError, match="load_replay_buffer"):
        other.train(1, 8)
    model.save_replay_buffer(path)
    other.load_replay_buffer(path)
    other.train(1, 8)
    assert np.ptp(other.q_values(np.ones(3)), axis=0).any()


def test_the_order_of_a_dict_spaces_keys_does_not_matter(path):
    parts = [("a", VECTOR), ("b", VECTOR)]
    model = DoubleDQN("MultiInputPolicy", Noise(spaces.Dict(parts)))
    model.save(path)
    obs = {"a": np.ones(3), "b": np.zeros(3)}
    np.testing.assert_array_equal(
        DoubleDQN.load(path, Noise(spaces.Dict(parts[::-1]))).q_values(obs), model.q_values(obs)
    )


def test_code_that_nobody_heard_of_does_not_enter_the_users_own_files(model, path):
    model.ep_info_buffer.append({"r": Touch(marker := path.with_name("marker"))})
    model.save(path)
    DoubleDQN.load(path).save(path)
    DoubleDQN.load(path, trusted=True)
    assert not marker.exists()


@pytest.mark.parametrize("edit", [{"policy_kwargs": {"net_arch": [10**6, 10**6]}}, {"n_atoms": 10**11, "loss": None}])
def test_settings_that_do_not_fit_the_weights_are_refused_before_anything_is_allocated(model, path, edit):
    model.save(path)
    rewrite(path, "data", lambda data: data["settings"].update(edit))
    with pytest.raises(ValueError, match="weights do not fit"):
        DoubleDQN.load(path)


def test_a_class_must_fit_its_role(model, path):
    linear = {"features_extractor_class": {"$": "class", "module": "torch.nn", "name": "Linear"}}
    model.save(path)
    rewrite(path, "data", lambda data: data["settings"]["policy_kwargs"].update(linear))
    with pytest.raises(ValueError, match="Linear, which is no BaseFeaturesExtractor"):
        DoubleDQN.load(path)
    model.q_net.save(path)
    rewrite(path, "data", lambda data: data.update(linear))
    with pytest.raises(ValueError, match="Linear, which is no BaseFeaturesExtractor"):
        type(model.q_net).load(path)


def test_the_remains_of_a_killed_save_go_even_if_its_process_had_our_id(model, path):
    path.with_name(f".{path.name}.1.{os.getpid()}.partial").touch()
    model.save(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_buffer_subclass_keeps_its_own_attributes(model, path):
    model.replay_buffer.visits = np.arange(3)
    model.save_checkpoint(path)
    assert DoubleDQN.load_checkpoint(path, Noise()).replay_buffer.visits.tolist() == [0, 1, 2]
