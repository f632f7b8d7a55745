"""The reader of all YAML that people write. It reads YAML 1.2, in which `1e5` is a number and `010` is ten."""

import itertools
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, SafeConstructor, VersionedResolver
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from sb3_double.validation import InputError

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 1_000_000

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'’\s]\d{3})+")
_COUNTS = re.compile(r"^n_|(steps|starts|interval|freq|episodes?|seeds|points|frames|(buffer|batch)_size|net_arch)$")


class _Resolver(VersionedResolver):
    def resolve(self, kind: type, value: str, implicit: tuple[bool, bool]) -> object:
        is_flag = kind is ScalarNode and implicit[0] and value.lower() in ("yes", "no", "on", "off")  # as in the Zoo
        return super().resolve(kind, "true" if is_flag else value, implicit)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Node) -> object:
        # A few aliases can stand for billions of values, or for themselves.
        nodes = [(self.loader.root_key, node)]
        for key, parent in nodes:
            if isinstance(parent, ScalarNode):
                _refuse_grouped_digits(key, parent)
                continue
            if isinstance(parent, MappingNode):
                nodes += [(str(name.value), value) for name, value in parent.value]
            else:
                nodes += [(key, item) for item in parent.value]
            if len(nodes) > MAX_VALUES:
                raise YAMLError(f"its aliases expand to more than {MAX_VALUES:,} values")
        for parent in {node for _, node in nodes if getattr(node, "flow_style", False)}:
            _refuse_split_numbers(parent)
        return super().construct_document(node)

    def construct_yaml_float(self, node: ScalarNode) -> int | float:
        number = super().construct_yaml_float(node)
        return int(number) if "e" in node.value.lower() and number.is_integer() else number


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_yaml_float)


def _refuse_grouped_digits(key: str, node: ScalarNode) -> None:
    """`9.807` is a fraction. But `100.000` may be a hundred thousand, and so may any such number that counts things."""
    text = node.value
    if node.style or key == "name" or not _GROUPED.fullmatch(text):
        return
    is_fraction = str(node.tag).endswith("float") and (not text.endswith(".000") or text.lstrip("+-") == "1.000")
    if _COUNTS.search(key) or not is_fraction:
        _refuse_number(text, node)


def _refuse_split_numbers(parent: Node) -> None:
    """Within brackets, the comma of `50,000` or `0,99` ends the value."""
    is_mapping = isinstance(parent, MappingNode)
    for before, after in itertools.pairwise(parent.value):
        head, tail = (before[1], after[0]) if is_mapping else (before, after)
        # `[256,256]` is a list, and `{1: 2,3: 4}` a mapping.
        is_stray = after[1].value == "" if is_mapping else re.fullmatch(r"0\d\d", str(tail.value))
        if is_stray and str(tail.value)[:1].isdigit() and tail.start_mark.index == head.end_mark.index + 1:
            _refuse_number(f"{head.value},{tail.value}", head)


def _refuse_number(text: str, node: Node) -> None:
    problem = f"{text} is ambiguous. Use no thousands separator, and write a fraction like 2.5"
    raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def parse_yaml(content: bytes | str, source: object, key: str = "") -> Any:  # noqa: ANN401
    """:param key: the name of the setting, if the content is only its value"""
    reader: Any = YAML(typ="safe", pure=True)
    reader.root_key = key
    reader.Resolver, reader.Constructor = _Resolver, _Constructor
    try:
        return reader.load(content)
    except MarkedYAMLError as error:
        is_pasted = isinstance(content, bytes) and "\N{NO-BREAK SPACE}".encode() in content
        hint = " The file has no-break spaces, which YAML does not take for spaces." if is_pasted else ""
        raise InputError(f"{source}, line {error.problem_mark.line + 1}: {error.problem}.{hint}") from error
    except ReaderError as error:
        raise InputError(f"{source} is not UTF-8 text: {error.reason} at byte {error.position}.") from error
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise InputError(f"{source} cannot be read: {error}.") from error


def read_number(name: str, value: object) -> object:
    """A number in quotes is read like one without. Any other value stays as it is."""
    is_number = isinstance(value, str) and re.fullmatch(r"[-+]?\.?\d[\d_.,]*([eE][-+]?\d+)?", value)
    return parse_yaml(str(value), name, name) if is_number else value


def read_limited(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    return content
