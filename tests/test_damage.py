"""A damaged file opens exactly as saved or is refused by name, and saving respects the file system."""

import errno
import io
import os
import pickle
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from tasks import QUICK, SMALL_NETWORK, VECTOR, Noise, stored

from sb3_double import DoubleDQN, MultiInputPolicy, Rainbow
from sb3_double.networks.q_network import QNetwork
from sb3_double.saving.atomic import replacing, require_writable

BOTH_STORAGES = spaces.Dict(vector=VECTOR, picture=spaces.Box(0, 1, (2, 8, 8), np.float32))
FORMAT_1 = Path(__file__).parent / "format_1"


def environment():
    return VecNormalize(make_vec_env(lambda: Noise(BOTH_STORAGES)))


@pytest.fixture(scope="module")
def model():
    options = QUICK | {"buffer_size": 6, "prioritized": True, "policy_kwargs": SMALL_NETWORK}
    return DoubleDQN("MultiInputPolicy", environment(), **options).learn(40)


def of_model(model):
    return model.policy.state_dict(), model.policy.optimizer.state_dict()["state"], model.num_timesteps, model.gamma


def of_buffer(model):
    return stored(model), [sampler.errors for sampler in model.replay_buffer.samplers]


def of_checkpoint(model):
    return of_model(model), of_buffer(model), model.get_vec_normalize_env().ret_rms.count


def loaded_into(model, path):
    model.load_replay_buffer(path)
    return of_buffer(model)


def copy_of(name):
    return lambda _, path: path.write_bytes((FORMAT_1 / name).read_bytes())


def old_environment():
    return VecNormalize(make_vec_env(lambda: Noise(first_action=-1, masked=True), 2))


# Kind: what writes the file, and what reads its contents.
FILES = {
    "model": (DoubleDQN.save, lambda _, path: of_model(DoubleDQN.load(path))),
    "checkpoint": (
        DoubleDQN.save_checkpoint,
        lambda _, path: of_checkpoint(DoubleDQN.load_checkpoint(path, environment())),
    ),
    "buffer": (DoubleDQN.save_replay_buffer, loaded_into),
    "policy": (lambda model, path: model.policy.save(path), lambda _, path: MultiInputPolicy.load(path).state_dict()),
    "Q-network": (lambda model, path: model.q_net.save(path), lambda _, path: QNetwork.load(path).state_dict()),
    "checkpoint of format 1": (
        copy_of("rainbow.zip"),
        lambda _, path: of_checkpoint(Rainbow.load_checkpoint(path, old_environment())),
    ),
}
COUNT = int(os.environ.get("DAMAGES", 25))


def damaged(whole):
    """Cuts, and flipped bits: anywhere, at the start of a member, and in the directory that no checksum covers."""
    rng, members = np.random.default_rng(0), zipfile.ZipFile(io.BytesIO(whole)).infolist()
    yield from (whole[:length] for length in (0, len(whole) - 1, *rng.integers(len(whole), size=COUNT)))
    starts = rng.choice([member.header_offset for member in members], COUNT) + rng.integers(150, size=COUNT)
    directory = rng.integers(whole.index(b"PK\1\2", members[-1].header_offset), len(whole), 2 * COUNT)
    for spot in (*rng.integers(len(whole), size=COUNT), *starts, *directory):
        yield whole[:spot] + bytes([whole[spot] ^ 1 << rng.integers(8)]) + whole[spot + 1 :]


@pytest.mark.parametrize("kind", FILES)
def test_a_damaged_file_opens_as_saved_or_is_refused_by_name(model, tmp_path, kind):
    (write, read), path, refusals = FILES[kind], tmp_path / "precious.zip", []
    write(model, path)
    expected = read(model, path)
    for content in damaged(path.read_bytes()):
        path.write_bytes(content)
        try:
            th.testing.assert_close(read(model, path), expected, rtol=0, atol=0)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 2 * COUNT
    assert [message for message in refusals if "precious.zip" not in message] == []


def rezip(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in change(members).items():
            archive.writestr(name, content)


@pytest.mark.parametrize("kind", ["checkpoint", "checkpoint of format 1"])
def test_a_checkpoint_may_be_zipped_again_but_not_lose_a_member(model, tmp_path, kind):
    (write, read), path = FILES[kind], tmp_path / "precious.zip"
    frames = "frames/0/0" if kind.endswith("1") else f"frames/{list(BOTH_STORAGES).index('picture')}/0"
    for name in ("replay_buffer", "data", "arrays/1.npy", frames, "policy.pth"):
        write(model, path)
        expected = read(model, path)
        rezip(path, dict)
        th.testing.assert_close(read(model, path), expected, rtol=0, atol=0)
        rezip(path, lambda members, name=name: {key: members[key] for key in members if key != name})
        with pytest.raises(ValueError, match=r"precious\.zip is cut off, damaged"):
            read(model, path)


def test_a_directory_entry_cannot_hide_the_ones_after_it(tmp_path):
    content = bytearray((FORMAT_1 / "plain.zip").read_bytes())
    comment_length = content.rindex(b"policy.pth") - 14
    content[comment_length + 1] ^= 0x80
    (tmp_path / "precious.zip").write_bytes(content)
    with pytest.raises(ValueError, match=r"precious\.zip is cut off, damaged"):
        DoubleDQN.load(tmp_path / "precious.zip")


def test_an_array_that_claims_terabytes_is_not_allocated(model, tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**15,)})
    model.save(path := tmp_path / "precious.zip")
    rezip(path, lambda members: members | {"arrays/1.npy": header.getvalue()})
    with pytest.raises(ValueError, match=r"precious\.zip.*too short for an array"):
        DoubleDQN.load(path)


def test_a_cut_off_pickle_is_refused_by_name(model, tmp_path):
    (tmp_path / "precious.pkl").write_bytes(pickle.dumps(ReplayBuffer(99, VECTOR, spaces.Discrete(2)))[:-500])
    with pytest.raises(ValueError, match=r"precious\.pkl is cut off"):
        model.load_replay_buffer(tmp_path / "precious.pkl", trusted=True)


def save_text(path, text):
    with replacing(path) as file:
        file.write(text.encode())


@pytest.mark.parametrize("attempt", [require_writable, lambda path: save_text(path, "new")])
def test_a_path_that_cannot_be_written_is_refused_by_name_and_stays(tmp_path, attempt):
    save_text(path := tmp_path / "best.zip", "old")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"write-protected.*best\.zip"):
        attempt(path)
    with pytest.raises(OSError, match=r"Cannot save.*inside\.zip"):
        attempt(path / "inside.zip")
    with pytest.raises(IsADirectoryError):
        attempt(tmp_path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_asking_whether_a_path_is_writable_leaves_no_file(tmp_path):
    require_writable(tmp_path / "new" / "checkpoint.zip")
    assert list((tmp_path / "new").iterdir()) == []


@pytest.mark.parametrize(("call", "code"), [("chmod", errno.EPERM), ("fsync", errno.EINVAL), ("replace", errno.EACCES)])
def test_saving_survives_a_share_without_modes_or_syncing_and_a_reader_on_windows(tmp_path, monkeypatch, call, code):
    save_text(path := tmp_path / "model.zip", "old")

    refusing = mock.Mock(wraps=getattr(os, call), side_effect=[OSError(code, os.strerror(code)), mock.DEFAULT])
    monkeypatch.setattr(os, call, refusing)
    save_text(path, "new")
    assert refusing.called
    assert (path.read_text(), list(tmp_path.iterdir())) == ("new", [path])
