"""RL Zoo's commands, run in this process."""

import runpy
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from unittest import mock

import yaml
from rl_zoo3.exp_manager import ExperimentManager


def zoo(command, arguments):
    with mock.patch.object(sys, "argv", [command, *arguments.split()]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*found in sys.modules")
        runpy.run_module(f"rl_zoo3.{command}", run_name="__main__")


def manager(folder, algo, env, **options):
    return ExperimentManager(Namespace(), algo, env, str(folder), **{"eval_freq": -1, "verbose": 0} | options)


def saved_block(run_folder):
    (path,) = Path(run_folder).glob("*/config.yml")
    return yaml.load(path.read_text(), yaml.UnsafeLoader)
