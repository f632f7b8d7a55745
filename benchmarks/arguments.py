"""The command-line options that several benchmarks share."""

import argparse
from collections.abc import Callable
from typing import Any

import yaml

Command = Callable[[argparse.Namespace], None]


class _Settings(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, args: argparse.Namespace, pairs: Any, *_: Any) -> None:
        args.settings = {key: yaml.safe_load(text) for key, text in (pair.split("=") for pair in pairs)}


def add_commands(parser: argparse.ArgumentParser, *commands: Command) -> dict[Command, argparse.ArgumentParser]:
    """A subcommand for each function, by its name. The chosen one becomes `args.command`."""
    choices, parsers = parser.add_subparsers(required=True), {}
    for command in commands:
        parsers[command] = choices.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        parsers[command].set_defaults(command=command)
    return parsers


def add_seeds(parser: argparse.ArgumentParser, count: int) -> None:
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(count)))


def add_settings(parser: argparse.ArgumentParser) -> None:
    """`--set gamma=0.9` gives `args.settings`, a dict of keywords for the agent."""
    parser.add_argument("--set", nargs="+", default={}, dest="settings", action=_Settings, metavar="KEY=VALUE")
