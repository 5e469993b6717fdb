"""Serializing and hashing a function that exists only in memory, as in a notebook."""

import functools
import io
import sys
from annotationlib import ForwardRef
from hashlib import blake2b
from threading import Lock
from types import CodeType, FunctionType, LazyImportType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from qqcover.study.user.libraries import is_user_module

CACHED_FUNCTION_TYPE = type(functools.cache(len))
UNHASHED_MEMBERS = ("__annotate__", "__annotate_func__", "_abc_impl")
_registry_lock = Lock()  # cloudpickle has one by-value registry for the whole process


def serialize_function(function: Any) -> bytes:
    """Return a pickle of `function` that embeds the user code that it needs."""
    return _FunctionPickler.serialize(function)


def compute_function_digest(function: Any) -> str:
    """Return a hash of the code of `function` and the values it uses, stable across restarts."""
    return blake2b(_CanonicalPickler.serialize(function), digest_size=12).hexdigest()


class _FunctionPickler(cloudpickle.Pickler):
    """A pickler that stores user code by value, resolves lazy imports and omits annotations."""

    @classmethod
    def serialize(cls, value: Any) -> bytes:
        buffer = io.BytesIO()
        with _registry_lock:
            registered_names = cloudpickle.list_registry_pickle_by_value()
            try:
                cls(buffer).dump(value)
            finally:
                for name in cloudpickle.list_registry_pickle_by_value() - registered_names:
                    cloudpickle.unregister_pickle_by_value(sys.modules[name])
        return buffer.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            try:
                return _return_argument, (value.resolve(),)
            except ImportError as error:  # the function may never use it
                return _FailedImport, (str(error),)
        if isinstance(value, ForwardRef):
            return str, (value.__forward_arg__,)
        if isinstance(value, FunctionType) and (_is_user_code(value) or "<" in value.__qualname__):
            return super().reducer_override(_copy_without_annotations(value))
        if isinstance(value, type | ModuleType) and _is_user_code(value):
            if (module := _get_module(value)) and module.__name__ in sys.modules:
                cloudpickle.register_pickle_by_value(module)
        elif isinstance(value, CACHED_FUNCTION_TYPE) and _is_user_code(value):
            return _create_cached_function, (value.__wrapped__, value.cache_parameters())
        elif isinstance(value, getattr(sys.modules.get("scipy.stats"), "Normal", ())):
            # By default, Normal(mu=10, sigma=2) is unpickled as the standard normal.
            return _create_uninitialized, (type(value),), vars(value)
        return super().reducer_override(value)


class _CanonicalPickler(_FunctionPickler):
    """A pickler for hashing only, which omits whatever differs between interpreter sessions."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # whether equal strings are one object depends on interning
            return value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            return [type(value), *sorted(value, key=repr)]
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # a notebook changes file names and line numbers
            code = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return self.dispatch_table[CodeType](code)
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return tuple, ()  # SciPy's distributions hold one; drawing from it is rejected
        if isinstance(value, type | ModuleType) and _is_user_code(value):
            members = {
                name: member
                for name, member in vars(value).items()
                if (callable(member) or name[:2] != "__") and name not in UNHASHED_MEMBERS
            }
            return tuple, (), (getattr(value, "__bases__", ()), members)
        if hasattr(type(value), "_numba_type_") and hasattr(value, "py_func"):
            return tuple, (), value.py_func  # a numba dispatcher pickles a random identifier
        reduction = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduction is not NotImplemented:
            attributes, slots = reduction[2]
            slots.pop("_cloudpickle_submodules", None)  # depends on what has been imported so far
            return tuple, (), (value.__code__, attributes, slots)
        return reduction


class _FailedImport:
    """A placeholder for a lazy import that failed, which raises ImportError when it is used."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise ImportError(self._message)

    __getattr__ = __call__


def _copy_without_annotations(function: FunctionType) -> FunctionType:
    """Copy `function` without its annotations, which may name types that were never imported."""
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    copy.__module__ = function.__module__
    copy.__qualname__ = function.__qualname__
    vars(copy).update(vars(function))
    return copy


def _get_module(value: Any) -> ModuleType | None:
    return value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)


def _is_user_code(value: Any) -> bool:
    return is_user_module(_get_module(value))


def _return_argument(value: Any) -> Any:
    return value


def _create_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _create_uninitialized(cls: type) -> Any:
    return object.__new__(cls)


# Pickles saved with results of format 2 refer to these functions by these names.
_cached = _create_cached_function
_blank = _create_uninitialized
