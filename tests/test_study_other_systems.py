"""What Windows and macOS do differently, imitated wherever the tests run."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import optuna
import psutil
import pytest
from small_studies import OUTSIDE, record, study, trouble

from sb3_double.study.launch import comparison, launcher, processes
from sb3_double.study.plan.study_file import slug
from sb3_double.study.tune.trials import open_storage


@pytest.fixture(autouse=True)
def outside_package(monkeypatch):
    monkeypatch.syspath_prepend(OUTSIDE)


def test_a_greek_name_in_redirected_output(tmp_path):
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as output:
        assert study(tmp_path, "--dry-run", algos={"name": "low ε", "algo": "dqn"}) == 0
    output.seek(0)
    assert r"low \u03b5" in output.read()


def test_no_file_is_open_when_its_folder_is_removed(tmp_path, monkeypatch):
    cleanup, still_open = tempfile.TemporaryDirectory.cleanup, []

    def spy(folder):
        name = Path(folder.name).name
        still_open.append([file.path for file in psutil.Process().open_files() if name in file.path])
        cleanup(folder)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", spy)
    assert study(tmp_path, "--dry-run", hyperparams={"gamma": 2}) == 2
    assert still_open == [[]]


def test_a_search_needs_no_symbolic_link(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "symlink")
    optuna.create_study(storage=open_storage(tmp_path), study_name="one")
    assert optuna.get_all_study_names(open_storage(tmp_path)) == ["one"]


@pytest.mark.parametrize(("name", "folder"), [("aux", "_aux"), ("COM1.b", "_COM1.b"), ('a:b*"c?.', "a_b_c")])
def test_names_that_windows_forbids(name, folder):
    assert slug(name) == folder


class Printing:
    def __init__(self, log):
        self.log = log

    def __call__(self):
        print("ε")

    def __setstate__(self, state):
        vars(self).update(state)
        sys.stdout.close()  # a console's stream cannot write once its descriptor is a file


def test_a_worker_logs_without_the_consoles_stream(tmp_path):
    processes.run_locally([Printing(tmp_path / "log.txt")], 1, lambda: None)
    assert (tmp_path / "log.txt").read_text("utf-8") == "ε\n"


def test_ctrl_c_leaves_a_checkpoint_without_fork_or_signals_between_processes(tmp_path, monkeypatch):
    def interrupt():
        if (tmp_path / "waiting").exists():
            raise KeyboardInterrupt

    wrapper = trouble(tmp_path, "wait", at=127)
    with monkeypatch.context() as patch:
        patch.setattr(processes, "_CAN_FORK", False)
        patch.delattr("multiprocessing.process.BaseProcess.terminate")
        patch.setattr(launcher, "_progress", lambda status: contextlib.nullcontext(interrupt))
        assert study(tmp_path, env_wrapper=wrapper) == 130
    assert study(tmp_path, env_wrapper=wrapper) == 0
    assert record(tmp_path)["resumed_at"] == [127]


def test_a_record_that_is_being_replaced_stops_nothing(tmp_path, monkeypatch):
    status, calls = comparison._Tally.status, []

    def busy_once(tally):
        calls.append(tally)
        if len(calls) == 2:
            raise PermissionError(13, "Access is denied")
        return status(tally)

    monkeypatch.setattr(comparison._Tally, "status", busy_once)
    assert study(tmp_path) == 0


def test_only_slurm_needs_submitit():
    code = "import sys; sys.modules['submitit'] = None; import sb3_double.study.tune.search"
    subprocess.run([sys.executable, "-c", code], check=True)
