"""The user functions and tables that a config names."""

import json
import secrets
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import Any

lazy import pandas as pd

from qqcover.errors import InputError
from qqcover.study.config.user_code import (
    IN_MEMORY_PREFIX,
    PYTHON_VERSION,
    UserFunction,
    load_script,
)
from qqcover.study.user.file_tracking import FileDigests, get_file_tracker
from qqcover.study.user.scripts import ModuleSource, read_source
lazy from qqcover.data.reading import create_file_columns
lazy from qqcover.data.values import as_columns
lazy from qqcover.io import read_table
lazy from qqcover.study.user.objects import compute_function_digest, serialize_function

MAX_PICKLE_BYTES = 64 << 20  # The pickle is sent with every task.


@dataclass
class Inputs:
    """A cache that reads each input once, as text that is saved with the results for replays."""

    directory: Path | None  # The config's. For a dict it is None, meaning the current directory.
    texts: dict[str, str] = field(default_factory=dict)
    objects: dict[str, Any] = field(default_factory=dict)  # The objects of a dict config.
    paths: list[Path] = field(default_factory=list)  # The files that were read.
    run: str = field(default_factory=lambda: secrets.token_hex(8))
    _functions: dict[str, UserFunction] = field(default_factory=dict)

    @property
    def reads(self) -> FileDigests:
        """The digests of the files that user code has read in this process."""
        return get_file_tracker(self.run).digests.copy() if self._functions else {}

    def get_function(self, name: str) -> UserFunction:
        """Return the function `name`: `file.py:function`, or an object of a dict config."""
        if name not in self._functions:
            load = self._copy_function if name.startswith(IN_MEMORY_PREFIX) else self._load_function
            self._functions[name] = load(name, str((self.directory or Path()).resolve()))
        return self._functions[name]

    def get_table(self, name: str, column: str | None = None) -> pd.DataFrame:
        """Return the table `name`, or its one `column`. Columns are floats or Categoricals."""
        key, rows = name if column is None else f"{name}#{column}", None
        if key not in self.texts:
            columns = self._read_columns(name)
            selected = [columns.get(item) for item in ([column] if column else columns.names)]
            self.texts[key] = json.dumps(
                {str(item.name): _serialize_column(item) for item in selected}
            )
            rows = columns.rows
        stored = json.loads(self.texts[key]).items()
        return pd.DataFrame(
            {k: v if isinstance(v, list) else pd.Categorical.from_codes(**v) for k, v in stored},
            index=rows,
        )

    def _load_function(self, name: str, directory: str) -> UserFunction:
        file, _, attribute = name.rpartition(":")
        if not file.endswith(".py") or not attribute.isidentifier():
            raise InputError(f"name a user function as file.py:function, not {name!r}.")
        imports = f"{file}#imports"
        if file not in self.texts:
            self.texts[file] = read_source(self._resolve_path(file))
            script = load_script(
                self.run, directory, (ModuleSource("", file, self.texts[file]),), discover=True
            )
            if helpers := sorted(script.sources.values())[1:]:
                self.texts[imports] = json.dumps(helpers)
                self.paths += [Path(directory, helper.file) for helper in helpers]
        sources = (
            ModuleSource("", file, self.texts[file]),
            *(ModuleSource(*item) for item in json.loads(self.texts.get(imports, "[]"))),
        )
        digest = compute_text_digest(json.dumps([(item.module, item.text) for item in sources]))
        return UserFunction(name, digest, self.run, directory, sources)

    def _copy_function(self, name: str, directory: str) -> UserFunction:
        if name not in self.texts:
            function, short_name = self._get_object(name), name.removeprefix(IN_MEMORY_PREFIX)
            try:
                code = serialize_function(function)
                digest = compute_function_digest(function)
            except Exception as error:
                raise InputError(
                    f"{short_name} uses something that cannot be copied for workers and replays "
                    f"({error}). Make that inside the function."
                ) from error
            if len(code) > MAX_PICKLE_BYTES:
                raise InputError(
                    f"{short_name} uses over {MAX_PICKLE_BYTES >> 20} MB of values. Let it read "
                    "them from a file."
                )
            self.texts[name] = f"{PYTHON_VERSION} {digest} {b64encode(code).decode()}"
        python, digest, encoded = self.texts[name].split()
        return UserFunction(name, digest, self.run, directory, b64decode(encoded), python)

    def _read_columns(self, name: str) -> Any:
        if name.startswith(IN_MEMORY_PREFIX):
            return as_columns(self._get_object(name))
        # A design's centre points are means, and must not be taken for summaries.
        return create_file_columns(read_table(self._resolve_path(name), all_rows=True))

    def _get_object(self, name: str) -> Any:
        if name not in self.objects:
            raise InputError(f"{name!r} stands for a Python object. Put the object itself here.")
        return self.objects[name]

    def _resolve_path(self, name: str) -> Path:
        if self.directory and Path(name).is_absolute():
            raise InputError(f"{name!r} must be a path relative to the config.")
        path = (self.directory or Path()) / name
        if not path.is_file():
            raise InputError(f"there is no file {str(path)!r}.")
        self.paths.append(path)
        return path


def compute_text_digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _serialize_column(column: pd.Series) -> Any:
    if (column := column.infer_objects()).dtype.kind in "biuf":
        return column.to_numpy(float, na_value=float("nan")).tolist()
    if column.dtype.kind in "mMc":
        raise InputError(f"{column.name!r} must hold numbers or labels, not {column.dtype}.")
    labels = pd.Categorical(column).remove_unused_categories()
    return {"codes": labels.codes.tolist(), "categories": list(map(str, labels.categories))}
