"""A snapshot of a user's .py file and of the user modules that it imports.

Python's import system loads the modules from the snapshot, and they are in `sys.modules` only while
user code runs. So no run sees a module that an earlier one loaded, two studies may each have a
`helper`, and workers need no shared file system.
"""

import ast
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, module_from_spec, resolve_name, spec_from_file_location
from pathlib import Path
from threading import RLock
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from qqcover.errors import InputError
from qqcover.files import get_relative_path
from qqcover.study.user.libraries import is_installed, is_user_module

MAX_SOURCE_BYTES = 1 << 20
import_lock = RLock()  # `sys.modules` is global, so one snapshot is active at a time


class ModuleSource(NamedTuple):
    """The source of one module."""

    module: str  # the dotted name, which is empty for the file that the config names
    file: str  # relative to the config's directory
    text: str

    @property
    def package(self) -> str:
        """The module's `__package__`."""
        is_package = Path(self.file).name == "__init__.py"
        return self.module if is_package else self.module.rpartition(".")[0]


def read_source(path: Path) -> str:
    """Return the decoded text of the Python file `path`."""
    try:
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise InputError(f"{path} is larger than {MAX_SOURCE_BYTES >> 20} MB.")
        return decode_source(path.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


class _SnapshotLoader(SourceFileLoader):
    """A loader that compiles `text`, and reads neither the file nor its cached bytecode."""

    text: str

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self.text, self.path, "exec")


class ScriptSnapshot:
    """A meta path finder for `sources`, whose paths are relative to `directory`.

    If `discover` is true, `load` also adds the user modules that the script imports from disk.
    """

    def __init__(self, sources: Sequence[ModuleSource], directory: str, discover: bool) -> None:
        self.sources = {source.module: source for source in sources}
        self.directory = Path(directory)
        self._discover = discover
        self._modules: dict[str, ModuleType] = {}
        digest = blake2b(self.sources[""].text.encode(), digest_size=8).hexdigest()
        self.module = module_from_spec(self._create_spec(f"qqcover_user_{digest}", sources[0]))

    def load(self) -> None:
        """Execute the script in `self.module`."""
        sys.modules[self.module.__name__] = self.module  # dataclasses look a class's module up
        importlib.invalidate_caches()  # a module may have been created since the last import
        with self.activate():
            self.module.__loader__.exec_module(self.module)  # type: ignore[union-attr]
        # Imports that are lazy or inside a function have not run yet, so the source is searched.
        searched: set[str] = set()
        while self._discover and (unsearched := self.sources.keys() - searched):
            searched |= unsearched
            for module_name in unsearched:
                for imported_name in _iter_imported_names(self.sources[module_name]):
                    self._provides(imported_name)
        self._discover = False

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Resolve imports from this snapshot, and restore the import system on exit."""
        if len(self.sources) == 1 and not self._discover:
            yield
            return
        with import_lock:
            shadowed = _pop_modules(self._find_shadowed_names())
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._modules = _pop_modules(list(self.sources))
                sys.modules.update(shadowed)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Return the spec of the module `name`, or None if it is not in the snapshot."""
        return self._create_spec(name, self.sources[name]) if self._provides(name) else None

    def iter_string_literals(self) -> Iterator[str]:
        """Yield every string literal in the snapshot's source."""
        for source in self.sources.values():
            for node in _walk_syntax_tree(source):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value

    def _create_spec(self, name: str, source: ModuleSource) -> Any:
        loader: Any = _SnapshotLoader(name, str(self.directory / source.file))
        loader.text = source.text
        return spec_from_file_location(name, loader.path, loader=loader)

    def _find_shadowed_names(self) -> list[str]:
        """Return the names whose modules in the host process may differ from the snapshot's."""
        if not self._discover:
            return list(self.sources)
        modules = sys.modules.copy()
        top_level_names = {
            name
            for name, module in modules.items()
            if "." not in name
            and not name.startswith(("__", "qqcover_user_"))
            and (self._find_source_path(name) or _is_single_file_user_module(module))
        }
        return [name for name in modules if name.partition(".")[0] in top_level_names]

    def _provides(self, name: str) -> bool:
        """Return whether the snapshot has the module `name`, adding it first during discovery."""
        if self._discover and name not in self.sources and (path := self._find_source_path(name)):
            text = read_source(path) if path.exists() else ""  # a package may lack __init__.py
            self.sources[name] = ModuleSource(name, get_relative_path(path, self.directory), text)
        return name in self.sources

    def _find_source_path(self, name: str) -> Path | None:
        """Return the file of the user module `name`, or None for a library or an unknown name."""
        parent_name, _, base_name = name.rpartition(".")
        script_path = self.directory / self.sources[""].file
        if not parent_name:
            if name in sys.stdlib_module_names:
                return None
            search_path = sys.path
            if name != script_path.stem:  # a script named after a library imports the library
                search_path = [str(script_path.parent), str(self.directory), *sys.path]
        elif self._provides(parent_name) and self.sources[parent_name].package == parent_name:
            search_path = [str((self.directory / self.sources[parent_name].file).parent)]
        else:
            return None
        if (spec := PathFinder.find_spec(base_name, search_path)) is None:
            return None
        directories = [Path(location) for location in spec.submodule_search_locations or ()]
        path = Path(spec.origin) if spec.origin else directories[0] / "__init__.py"
        if path.suffix != ".py" or is_installed(str(path)):
            return None
        if not spec.origin and not any(directories[0].rglob("*.py")):
            return None
        # Extension modules cannot be copied, so a package that has any is treated as a library.
        has_extension = any(any(d.rglob(f"*{s}")) for d in directories for s in EXTENSION_SUFFIXES)
        return None if has_extension else path


def _pop_modules(names: list[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}


def _is_single_file_user_module(module: object) -> bool:
    return type(module) is ModuleType and "__path__" not in vars(module) and is_user_module(module)


def _walk_syntax_tree(source: ModuleSource) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(source.text))
    except SyntaxError:  # it is reported if the module is imported
        return iter(())


def _iter_imported_names(source: ModuleSource) -> Iterator[str]:
    """Yield the absolute name of everything that an import statement in `source` names."""
    depth = source.package.count(".") + bool(source.package)
    for node in _walk_syntax_tree(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            base_name = resolve_name("." * node.level + (node.module or ""), source.package)
            yield from (f"{base_name}.{alias.name}" for alias in node.names)
