"""YAML as users type it. Every scalar stays text, so a class called `no` or `007` survives."""

from pathlib import Path
from typing import Any

import yaml

from nas_mask.base.errors import UserError
from nas_mask.base.files import MIB, read_bytes, write_text

MAX_BYTES = 1 * MIB
MAX_DEPTH = 32
MAX_NODES = 200_000


class _BoundedLoader(yaml.BaseLoader):
    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._depth = 0
        self._expanded: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.YAMLError(f"nested more than {MAX_DEPTH} deep")
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if id(node) not in self._expanded:
            children = [] if isinstance(node, yaml.ScalarNode) else node.value
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
                children = [part for pair in children for part in pair]
            count = 1 + sum(self._expanded.get(id(child), MAX_NODES) for child in children)
            if count > MAX_NODES:
                raise yaml.YAMLError(f"expands to more than {MAX_NODES:,} values")
            self._expanded[id(node)] = count
        return node


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if str(key.value) in seen:
            raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
        seen.add(str(key.value))


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_bytes(path, MAX_BYTES), _BoundedLoader)
    except yaml.reader.ReaderError as error:
        raise UserError(f"{path}: is not UTF-8 text; save it as UTF-8") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise UserError(f"{path}, line {line}: is not valid YAML ({error.problem})") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected lines of the form 'key: value'")
    return content


def write_yaml(path: Path, value: dict[str, Any]) -> None:
    write_text(
        path, yaml.safe_dump(value, sort_keys=False, default_flow_style=None, allow_unicode=True)
    )
