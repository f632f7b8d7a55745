"""YAML as people mean it: `1e5` is a number, `010` is ten, and a key given twice is a mistake."""

import re
from pathlib import Path
from typing import Any

import yaml

from sb3_double.study.errors import StudyError

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 1_000_000


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        # A few aliases can stand for billions of values, or for themselves.
        pending = [node]
        for _ in range(MAX_VALUES):
            if not pending:
                return super().construct_document(node)
            if isinstance(current := pending.pop(), yaml.CollectionNode):
                is_mapping = isinstance(current, yaml.MappingNode)
                pending += [value for _, value in current.value] if is_mapping else current.value
            if len(pending) > MAX_VALUES:
                break
        raise yaml.YAMLError(f"its aliases expand to more than {MAX_VALUES:,} values")

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        text = node.value.replace("_", "").lower()
        if ":" in text:  # YAML 1.1 would read 1:30 in base 60
            return node.value
        if node.tag.endswith("int"):
            return int(text) if text.lstrip("+-").isdigit() else self.construct_yaml_int(node)
        number = self.construct_yaml_float(node)
        return int(number) if "e" in text and number.is_integer() else number


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)


def parse_yaml(content: bytes | str, source: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise StudyError(f"{source}{line}: {error.problem}.") from error
    except yaml.reader.ReaderError as error:
        raise StudyError(f"{source} is not UTF-8 text: {error.reason} at byte {error.position}.") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise StudyError(f"{source} cannot be read: {error}.") from error


def read_limited(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise StudyError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    return content
