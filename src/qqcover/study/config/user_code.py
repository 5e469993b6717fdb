"""Loading and calling user functions, and reporting their exceptions with file and line."""

import copy
import inspect
import pickle
import sys
import traceback
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from qqcover.errors import InputError, create_unknown_name_error
from qqcover.study.user.data import are_arrays_close, extract_arrays
from qqcover.study.user.file_tracking import active_tracker, get_file_tracker
from qqcover.study.user.scripts import ModuleSource, ScriptSnapshot, import_lock

IN_MEMORY_PREFIX = "python:"  # starts the name of a function or table that a dict config held
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
DETERMINISM_CHECK_COUNT = 8  # calls to repeat, so that even Booleans rarely agree by accident
# These come from the environment, so they are never counted as the failure of a dataset.
ENVIRONMENT_ERRORS = (ImportError, OSError, MemoryError)

in_preflight: ContextVar[bool] = ContextVar("is_preflight", default=False)


class UserFunctionError(InputError):
    """A user function raised an exception, which is the `__cause__` of this one."""


@dataclass(frozen=True)
class UserFunction:
    """A picklable snapshot of a user function, taken at the start of a run.

    Its repr identifies its code. Equality includes `run_id`, so no cache is shared between runs.
    """

    name: str  # file.py:function, or python:function
    digest: str
    run_id: str = field(repr=False)
    config_directory: str = field(repr=False, compare=False)
    # The source files, or a pickle.
    code: tuple[ModuleSource, ...] | bytes = field(repr=False, compare=False)
    python_version: str = field(default=PYTHON_VERSION, repr=False, compare=False)

    def load(self) -> LoadedFunction:
        """Return the function, wrapped so that any exception that it raises is an InputError."""
        with import_lock:
            return _load_function(self)


class LoadedFunction:
    """The callable form of `snapshot`. In a preflight, its first calls are run twice."""

    def __init__(self, snapshot: UserFunction) -> None:
        self._snapshot = snapshot
        self._name = name = snapshot.name.rpartition(":")[2]
        self._script: ScriptSnapshot | None = None
        self._check_count = 0
        if isinstance(snapshot.code, bytes):
            if (version := snapshot.python_version) != PYTHON_VERSION:
                raise InputError(
                    f"{name} was pickled in Python {version}, and this is {PYTHON_VERSION}."
                )
            load: Callable[..., Any] = pickle.loads
            args: tuple[Any, ...] = (snapshot.code,)
        else:
            self._script = load_script(snapshot.run_id, snapshot.config_directory, snapshot.code)
            load = _find_function
            args = self._script, name
        with self._activate():
            self._function = self._call(f"loading {name}", load, args, {})
        try:
            # Annotations stay unevaluated, since they may name types for a type checker alone.
            self.__signature__ = inspect.signature(self._function, annotation_format=Format.STRING)
        except ValueError:
            raise InputError(f"cannot inspect the signature of {name}; wrap it in a def.") from None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self._activate():
            return self._call_checked(args, kwargs)

    def call_each[Result](
        self,
        arguments: Iterable[tuple[Any, ...]],
        kwargs: Mapping[str, Any],
        convert: Callable[[Any], Result],
    ) -> list[Result | UserFunctionError]:
        """Return `convert(self(*args, **kwargs))`, or its error, for each `args` in `arguments`."""
        results: list[Result | UserFunctionError] = []
        with self._activate():
            for args in arguments:
                try:
                    results.append(convert(self._call_checked(args, kwargs)))
                except UserFunctionError as error:
                    results.append(UserFunctionError(str(error)))  # a traceback would hold the data
        return results

    @contextmanager
    def _activate(self) -> Iterator[None]:
        """Make the modules of the script importable, and track the files that are read."""
        with (
            active_tracker.set(get_file_tracker(self._snapshot.run_id)),
            self._script.activate() if self._script else nullcontext(),
        ):
            yield

    def _call_checked(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self._check_count >= DETERMINISM_CHECK_COUNT or not in_preflight.get():
            return self._call(self._name, self._function, args, kwargs)
        self._check_count += 1
        snapshot = self._snapshot
        for value in kwargs.values():
            get_file_tracker(snapshot.run_id).record_if_data_path(value, snapshot.config_directory)
        first_result = self._call(self._name, self._function, copy.deepcopy(args), kwargs)
        expected = extract_arrays(first_result)
        result = self._call(self._name, self._function, args, kwargs)
        if not are_arrays_close(expected, extract_arrays(result)):
            raise InputError(
                f"{snapshot.name} gives other values each time that it gets the same "
                "arguments, so the study is not reproducible. Take all randomness from its `rng`; "
                "SciPy's rvs takes random_state=rng."
            )
        return result

    def _call(
        self,
        description: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Call `function`, and convert its exception to one whose message has `description`."""
        try:
            return function(*args, **kwargs)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            error_type = InputError if isinstance(error, ENVIRONMENT_ERRORS) else UserFunctionError
            raise error_type(_format_exception(error, self._script, description)) from error


_load_function = lru_cache(maxsize=256)(LoadedFunction)


def _find_function(script: ScriptSnapshot, name: str) -> Callable[..., Any]:
    """Return the function `name` of `script`. A function imported from a library is rejected."""
    getattr(script.module, name, None)  # resolves a lazy import
    module_names = {script.module.__name__, *script.sources}
    functions = {
        key: value
        for key, value in vars(script.module).items()
        if callable(value) and getattr(value, "__module__", None) in module_names
    }
    if name not in functions:
        raise create_unknown_name_error(f"function in {script.sources[''].file}:", name, functions)
    return functions[name]


def load_script(
    run_id: str, directory: str, sources: tuple[ModuleSource, ...], discover: bool = False
) -> ScriptSnapshot:
    """Return the script `sources[0]`, which is executed once per `run_id` in each process.

    Paths are relative to `directory`. If `discover` is true, user modules are found on disk.
    """
    with import_lock:
        scripts = _get_script_cache(run_id)
        file = sources[0].file
        if file not in scripts:
            script = ScriptSnapshot(sources, directory, discover)
            try:
                with active_tracker.set(get_file_tracker(run_id)):
                    script.load()
            except InputError:
                raise
            except (Exception, SystemExit) as error:
                raise InputError(_format_exception(error, script, "loading it")) from error
            for literal in script.iter_string_literals():
                get_file_tracker(run_id).record_if_data_path(literal, directory)
            scripts[file] = script
        return scripts[file]


@lru_cache(maxsize=8)
def _get_script_cache(run_id: str) -> dict[str, ScriptSnapshot]:
    return {}


def _format_exception(error: BaseException, script: ScriptSnapshot | None, description: str) -> str:
    """Return a message for `error` that starts with the line of user code that raised it."""
    frames = traceback.walk_tb(error.__traceback__)
    locations: list[Any] = [(frame.f_code.co_filename, line) for frame, line in frames][1:]
    if isinstance(error, SyntaxError):
        locations.append((error.filename, error.lineno))
    message = f"{description} raised {type(error).__name__}: {error}"
    if script is None:
        return f"line {locations[0][1]}: {message}" if locations else message
    files = {str(script.directory / s.file): s.file for s in script.sources.values()}
    for path, line in reversed(locations):
        if path in files:
            return f"{files[path]}, line {line}: {message}"
    return message


def get_parameter_names(function: Callable[..., Any]) -> tuple[list[str], list[str] | None]:
    """Return the required and the optional parameter names of `function` after its first two.

    The optional names are None if `function` accepts any keyword.
    """
    all_parameters = list(inspect.signature(function).parameters.values())
    named = [p for p in all_parameters[2:] if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    required = [p.name for p in named if p.default is p.empty]
    if any(p.kind == p.VAR_KEYWORD for p in all_parameters):
        return required, None
    return required, [p.name for p in named if p.default is not p.empty]
