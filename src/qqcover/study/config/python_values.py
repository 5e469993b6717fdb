"""A dict config as plain data: its functions, SciPy distributions and tables become names."""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qqcover.errors import InputError, make_printable
from qqcover.study.config.user_code import IN_MEMORY_PREFIX

MAX_VALUES = 100_000
MAX_DEPTH = 20
KeyPath = tuple[str | int, ...]
# The keys that take a function, and those whose every entry may be one.
FUNCTION_KEYS = "family", "generator", "method", "test", "statistic", "pass", "fail"
DISTRIBUTION_SECTIONS = "distributions", "covariates", "unobserved", "components"
SECTIONS = *DISTRIBUTION_SECTIONS, "bands", "methods"


class PythonConfigConverter:
    def __init__(self, config: Mapping[str, Any]) -> None:
        keys = {str(key).casefold() for key in config}
        self.is_regression = bool(keys & {"design", "models", "coefficients"})
        self.objects: dict[str, Any] = {}

    def convert_value(self, value: Any, key_path: KeyPath = ()) -> Any:
        if len(key_path) > MAX_DEPTH:
            raise InputError(f"config: nested more than {MAX_DEPTH} deep.")
        section, key = (str(part).casefold() for part in ("", "", *key_path)[-2:])
        if isinstance(value, Mapping):
            return self._convert_mapping(value, key_path)
        if _is_distribution(value):
            return self._convert_distribution(value, key_path)
        if hasattr(type(value), "columns"):  # a table of pandas, polars or Arrow
            # One table has one name, so that covariates from it are resampled by whole rows.
            known = (name for name, table in self.objects.items() if table is value)
            name = next(known, None) or self._register_object(value, "table", key_path)
            return name if key == "file" else {"file": name}
        if (
            section in DISTRIBUTION_SECTIONS
            and getattr(value, "ndim", len(getattr(value, "shape", ()))) == 1
        ):
            return {"file": self._register_object({"y": value}, "values", key_path), "column": "y"}
        if isinstance(value, list | tuple | range):
            if len(value) > MAX_VALUES:
                raise InputError(f"config: a list may hold at most {MAX_VALUES:,} values.")
            return [self.convert_value(item, (*key_path, i)) for i, item in enumerate(value)]
        if hasattr(value, "tolist"):  # NumPy's arrays and numbers
            return self.convert_value(value.tolist(), key_path)
        if callable(value):
            if key not in FUNCTION_KEYS and section not in SECTIONS:
                raise _create_error(
                    key_path, "cannot be a function. Bind it with functools.partial."
                )
            return self._register_object(value, getattr(value, "__qualname__", ""), key_path)
        return str(value) if isinstance(value, Path) else value

    def _convert_mapping(self, raw_value: Mapping[Any, Any], key_path: KeyPath) -> dict[str, Any]:
        converted: dict[str, Any] = {}
        for key, value in raw_value.items():
            item = self.convert_value(value, (*key_path, str(key)))
            entries = (
                item
                if str(key).casefold() == "family" and _is_distribution(value)
                else {str(key): item}
            )
            if duplicates := entries.keys() & converted.keys():
                raise _create_error(key_path, f"duplicate key {min(duplicates)!r}.")
            converted |= entries
        return converted

    def _convert_distribution(self, distribution: Any, key_path: KeyPath) -> dict[str, Any]:
        """Convert a SciPy distribution to its family and parameters, or else to a sampler."""
        is_reference = str(key_path[0]).casefold() == "reference" if key_path else False
        if named := _get_family_and_parameters(distribution):
            if any(getattr(x, "ndim", isinstance(x, list | tuple)) for x in named.values()):
                raise _create_error(key_path, "a distribution's parameters must be single numbers.")
            if is_reference and not hasattr(
                distribution, "freeze"
            ):  # it is frozen, and so known in full
                named = {"loc": 0, "scale": 1} | named
                if self.is_regression:  # whose errors have only a shape
                    named |= {"loc": "free", "scale": "free"}
            return self.convert_value(named)
        if is_reference:
            raise _create_error(key_path, "a reference must be one of scipy.stats' named families.")
        return {"family": self._register_object(partial(_draw, distribution), "", key_path)}

    def _register_object(self, value: Any, preferred_name: str, key_path: KeyPath) -> str:
        """Register `value` and return its name, which seeds its datasets and must be unique."""
        labels = [str(part) for part in key_path if str(part).casefold() not in FUNCTION_KEYS]
        path_name = "_".join(labels[1:]).replace(":", "_")
        name = IN_MEMORY_PREFIX + (preferred_name if preferred_name.isidentifier() else path_name)
        if self.objects.get(name, value) is not value:
            name += f"_{path_name}"
        while self.objects.setdefault(name, value) is not value:
            name += "_"
        return name


def _is_distribution(value: Any) -> bool:
    return hasattr(value, "rvs") or (hasattr(value, "icdf") and hasattr(value, "sample"))


def _get_family_and_parameters(distribution: Any) -> dict[str, Any] | None:
    stats: Any = sys.modules.get("scipy.stats")
    if stats and isinstance(distribution, stats.Normal):
        return {"family": "normal", "loc": distribution.mu, "scale": distribution.sigma}
    if stats and isinstance(distribution, stats.Uniform):
        return {
            "family": "uniform",
            "loc": distribution.a,
            "scale": distribution.b - distribution.a,
        }
    generator: Any = getattr(distribution, "dist", distribution)
    name = str(getattr(generator, "name", ""))
    if type(generator) is not type(getattr(stats, name, None)) or name == "poisson_binom":
        return None
    names = [*(getattr(generator, "shapes", None) or "").replace(",", " ").split(), "loc", "scale"]
    raw_value = dict(zip(names, getattr(distribution, "args", ()), strict=False)) | getattr(
        distribution, "kwds", {}
    )
    return {"family": name} | raw_value


def _draw(distribution: Any, rng: Any, size: tuple[int, int]) -> Any:
    return (
        distribution.rvs(size=size, random_state=rng)
        if hasattr(distribution, "rvs")
        else distribution.sample(size, rng=rng)
    )


def _create_error(key_path: KeyPath, message: str) -> InputError:
    return InputError(f"config ({'.'.join(map(make_printable, key_path))}): {message}")
