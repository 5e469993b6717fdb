"""A config as plain data with the source line of each key."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, YAMLError

from qqcover.errors import InputError, make_printable
from qqcover.files import decode_text
from qqcover.study.config.python_values import MAX_DEPTH, MAX_VALUES, KeyPath, PythonConfigConverter

MAX_BYTES = 1 << 19
# What word processors and web pages substitute for plain characters.
TYPOGRAPHIC_REPLACEMENTS = str.maketrans("\xa0\u2007\u2009\u202f\u2212", "    -", "\u200b")
OPENING_QUOTES = "\u201c\u201e\u2018"
CLOSING_QUOTES = "\u201d\u201c\u2019"
CURLY_QUOTED = re.compile(
    rf"(?m)(^ *|[:,-] +|[\[{{,] *)[{OPENING_QUOTES}]([^\"\\\n]{{0,300}}?)"
    rf"[{CLOSING_QUOTES}](?= *(?:[:,\]}}#]|$))"
)


class ConfigError(InputError):
    """An InputError whose message already includes its location in the config."""


@dataclass(frozen=True)
class Document:
    data: Any
    path: Path | None = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)  # a dict's functions and tables, by name

    def format_location(self, *key_path: str | int) -> str:
        keys = ".".join(map(make_printable, key_path))
        start = "config"
        if self.path:
            folded = _casefold_key_path(key_path)
            known = (folded[:end] for end in range(len(folded), 0, -1))
            line = next((self.lines[part] for part in known if part in self.lines), 1)
            start = f"{self.path}, line {line}"
        return f"{start} ({keys})" if keys else start

    def annotate_errors(self, *key_path: str | int) -> Any:
        return locate_errors(self.format_location(*key_path))


@contextmanager
def locate_errors(location: str) -> Iterator[None]:
    """Prefix the `location` to any InputError that does not have a location yet."""
    try:
        yield
    except ConfigError:
        raise
    except InputError as error:
        raise ConfigError(f"{location}: {error}") from error.__cause__


def _casefold_key_path(key_path: KeyPath) -> KeyPath:
    return tuple(key.casefold() if isinstance(key, str) else key for key in key_path)


def read_document(config: str | Path | Mapping[str, Any]) -> Document:
    if isinstance(config, Mapping):
        converter = PythonConfigConverter(config)
        return Document(converter.convert_value(config), objects=converter.objects)
    if not isinstance(config, str | Path):
        raise InputError(f"a config is a path or a dict, not {type(config).__name__}.")
    path = Path(config)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: a config may hold at most {MAX_BYTES >> 10} kB.")
    reader = _YamlReader(path)
    text = _normalize_text(content, path)
    try:
        root = reader.yaml.compose(text)
        return Document(reader.read_value(root, ()) if root else None, path, reader.lines)
    except RecursionError:
        raise InputError(f"{path}, line 1: nested more than {MAX_DEPTH} deep.") from None
    except AssertionError:  # ruamel raises this for an unsupported %YAML version.
        raise InputError(f"{path}, line 1: this version of YAML is not supported.") from None
    except YAMLError as error:
        if mark := getattr(error, "problem_mark", None):
            line, message = mark.line + 1, error.problem  # type: ignore[attr-defined]
        else:
            line = text[: getattr(error, "position", 0)].count("\n") + 1
            message = "it holds a character that is not text; save it as UTF-8"
        raise InputError(f"{path}, line {line}: this is not valid YAML: {message}.") from None


def _normalize_text(content: bytes, path: Path) -> str:
    """Decode `content`, replacing the tabs and curly quotes that YAML would misread."""
    text = decode_text(content)
    if text is None or text.startswith("{\\rtf"):
        raise InputError(f"{path}, line 1: this is not plain text. Save it as UTF-8 text.")
    text = re.sub(r"\r\n?", "\n", text).translate(TYPOGRAPHIC_REPLACEMENTS)
    tabbed = re.search(r"(?m)^ *\t[ \t]*[^\s#]", text)
    if tabbed and re.search(r"(?m)^ [ \t]*[^\s#]", text):
        line = text.count("\n", 0, tabbed.start()) + 1
        raise InputError(f"{path}, line {line}: tabs and spaces are mixed. Indent with spaces.")
    return CURLY_QUOTED.sub(r'\1"\2"', text.replace("\t", "  "))


class _YamlReader:
    """A reader that builds data from YAML nodes, and counts an alias at each of its uses."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.value_count = 0
        self.yaml = YAML(typ="safe", pure=True)
        self.lines: dict[KeyPath, int] = {}

    def create_error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self.path}, line {node.start_mark.line + 1}: {message}")

    def read_value(self, node: Node, key_path: KeyPath, depth: int = 0) -> Any:
        self.value_count += 1
        self.lines.setdefault(_casefold_key_path(key_path), node.start_mark.line + 1)
        if self.value_count > MAX_VALUES:
            raise self.create_error(
                node, f"with its aliases expanded, it has over {MAX_VALUES:,} values."
            )
        if depth > MAX_DEPTH:
            raise self.create_error(
                node, f"nested more than {MAX_DEPTH} deep, or an alias holds itself."
            )
        if isinstance(node, ScalarNode):
            return self.read_scalar(node)
        if isinstance(node, MappingNode):
            return self.read_mapping(node, key_path, depth)
        return [
            self.read_value(item, (*key_path, i), depth + 1) for i, item in enumerate(node.value)
        ]

    def read_scalar(self, node: ScalarNode) -> Any:
        if str(node.tag).endswith((":timestamp", ":binary")):
            return node.value
        try:
            return self.yaml.constructor.construct_object(node)
        except ValueError, KeyError, IndexError:
            raise self.create_error(node, f"cannot read the value {node.value[:40]!r}.") from None

    def read_mapping(self, node: MappingNode, key_path: KeyPath, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.create_error(key, "a key must be plain text.")
            if key.value in entries:
                raise self.create_error(key, f"duplicate key {key.value!r}.")
            # A key is its text, so that `null` and `1` can be labels.
            self.lines.setdefault(
                _casefold_key_path((*key_path, key.value)), key.start_mark.line + 1
            )
            content = self.read_value(value, (*key_path, key.value), depth + 1)
            if key.value != "<<":
                entries[key.value] = content
                continue
            for other in content if isinstance(content, list) else [content]:
                if not isinstance(other, dict):
                    raise self.create_error(key, "only mappings can be merged with <<.")
                merged = other | merged
        return merged | entries
