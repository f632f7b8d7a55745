"""The reader of all YAML that people write. It reads YAML 1.2, in which `1e5` is a number and `010` is ten."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, SafeConstructor, VersionedResolver
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 1_000_000


class UnreadableError(ValueError):
    """Names the file or option, and the cause."""


class _Resolver(VersionedResolver):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_flag = kind is ScalarNode and implicit[0] and value.lower() in ("yes", "no", "on", "off")  # as in the Zoo
        return super().resolve(kind, "true" if is_flag else value, implicit)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Any) -> Any:
        # A few aliases can stand for billions of values, or for themselves.
        nodes = [node]
        for parent in nodes:
            if isinstance(parent, MappingNode | SequenceNode):
                nodes += [value for _, value in parent.value] if isinstance(parent, MappingNode) else parent.value
            if len(nodes) > MAX_VALUES:
                raise YAMLError(f"its aliases expand to more than {MAX_VALUES:,} values")
        return super().construct_document(node)

    def construct_yaml_float(self, node: Any) -> int | float:
        number = super().construct_yaml_float(node)
        return int(number) if "e" in node.value.lower() and number.is_integer() else number


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_yaml_float)


def parse_yaml(content: bytes | str, source: object) -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Resolver, reader.Constructor = _Resolver, _Constructor
    try:
        return reader.load(content)
    except MarkedYAMLError as error:
        raise UnreadableError(f"{source}, line {error.problem_mark.line + 1}: {error.problem}.") from error
    except ReaderError as error:
        raise UnreadableError(f"{source} is not UTF-8 text: {error.reason} at byte {error.position}.") from error
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        raise UnreadableError(f"{source} cannot be read: {error}.") from error


def read_limited(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise UnreadableError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    return content


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_limited(path), path)
