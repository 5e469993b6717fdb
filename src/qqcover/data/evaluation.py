"""Evaluation of an expression on whole columns, with R's rules for logical and missing values."""

import ast
import builtins
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from qqcover.data.aliases import decode_names, encode_name
from qqcover.data.assembly import MAX_TERMS
from qqcover.data.dates import convert_time_to_numbers, is_temporal
from qqcover.data.functions import (
    CONSTANTS,
    CONVERSION_FUNCTIONS,
    ELEMENTWISE_FUNCTIONS,
    FUNCTIONS,
    NAMESPACES,
    NUMERIC_FUNCTIONS,
    convert_to_logical,
)
from qqcover.errors import create_unknown_name_error

GLOBALS = (
    frozendict({encode_name(name, ()): f for name, f in FUNCTIONS.items()}) | NAMESPACES | CONSTANTS
)
# Each maps the name of an `ast` operator to its function.
ARITHMETIC_OPERATORS: frozendict[str, Callable[..., Any]] = frozendict(
    Add=operator.add, Sub=operator.sub, Mult=operator.mul, Div=operator.truediv,
    FloorDiv=operator.floordiv, Mod=operator.mod, Pow=operator.pow, USub=operator.neg,
)  # fmt: skip
LOGICAL_OPERATORS: frozendict[str, Callable[..., Any]] = frozendict(
    BitAnd=operator.and_, BitOr=operator.or_, Invert=lambda x: x ^ True
)
COMPARISON_OPERATORS: frozendict[str, Callable[..., Any]] = frozendict(
    Eq=operator.eq, NotEq=operator.ne, Lt=operator.lt, LtE=operator.le, Gt=operator.gt,
    GtE=operator.ge,
)  # fmt: skip


@dataclass
class Evaluator:
    """Evaluates expressions. Logical columns are nullable, and count as 1 and 0 in arithmetic."""

    time_unit: str
    has_converted_time: bool = False

    def evaluate(self, expression: str, columns: Mapping[str, pd.Series]) -> Any:
        """Return the value of `expression`. Sums and differences of long integers are exact."""
        hooks = {"_apply_operator_": self._apply_operator, "_call_function_": self._call_function}
        with np.errstate(all="ignore"):  # the caller reports a value that is not finite, by row
            return eval(_compile_expression(expression), {**GLOBALS, **columns, **hooks})

    def convert_time(self, values: Any) -> Any:
        """Return `values` in `time_unit` if they are temporal, and otherwise unchanged."""
        if not is_temporal(values):
            return values
        self.has_converted_time = True
        return convert_time_to_numbers(values, self.time_unit)

    def _convert_operand(self, values: Any) -> Any:
        """Return `values` as numbers. Long integers remain Python objects."""
        if isinstance(values, pd.Series | np.ndarray) and values.dtype.kind in "biu":
            return values.astype(float)
        if _is_categorical(values):
            raise ValueError("it does arithmetic on labels.")
        return self.convert_time(values)

    def _convert_argument(self, values: Any) -> Any:
        """Return `values` as floats if they are a column, for NumPy's functions."""
        values = self._convert_operand(values)
        return values.astype(float) if isinstance(values, pd.Series) else values

    def _apply_operator(self, name: str, *operands: Any) -> Any:
        if name in ARITHMETIC_OPERATORS:
            return ARITHMETIC_OPERATORS[name](*map(self._convert_operand, operands))
        if name in LOGICAL_OPERATORS:
            return LOGICAL_OPERATORS[name](*map(convert_to_logical, operands))
        left, right = operands
        if not any(isinstance(x, str) or _is_categorical(x) for x in operands):
            left, right = self.convert_time(left), self.convert_time(right)
        elif not (is_temporal(left) or is_temporal(right)):
            left, right = _coerce_scalar(left, right), _coerce_scalar(right, left)
        result = COMPARISON_OPERATORS[name](left, right)
        if np.ndim(result) != 1:
            return result
        return pd.Series(result, dtype="boolean").mask(pd.isna(left) | pd.isna(right))

    def _call_function(self, name: str, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if name in NUMERIC_FUNCTIONS:
            return function(*map(self._convert_argument, arguments), **options)
        if name in CONVERSION_FUNCTIONS:
            return function(*map(self.convert_time, arguments), **options)
        if name in FUNCTIONS:
            return function(*arguments, **options)
        # Other functions, such as np.where, take no missing condition. Its row stays missing.
        is_missing, converted = np.False_, []
        for argument in arguments:
            if _is_categorical(argument):
                converted.append(argument)
            elif isinstance(argument, pd.Series) and argument.dtype.kind == "b":
                is_missing = is_missing | argument.isna().to_numpy()
                converted.append(argument.fillna(False).astype(bool))
            else:
                converted.append(self._convert_argument(argument))
        result = function(*converted, **options)
        if is_missing.any() and np.shape(result) == is_missing.shape:
            return pd.Series(result).mask(is_missing)
        return result


def is_elementwise(expression: str) -> bool:
    """Return whether `expression` is only arithmetic, so that a new NaN is a domain error."""
    for node in ast.walk(ast.parse(expression)):
        match node:
            case ast.Call(ast.Name(name)) if name == "I" or name in ELEMENTWISE_FUNCTIONS:
                pass
            case ast.Call(ast.Attribute(ast.Name("np"), name)) if isinstance(
                getattr(np, name, None), np.ufunc
            ):
                pass
            case ast.Call():
                return False
    return True


def _is_categorical(values: Any) -> bool:
    if not isinstance(values, pd.Series):
        return False
    return pd.api.types.infer_dtype(values) in ("string", "categorical")


def _coerce_scalar(value: Any, column: Any) -> Any:
    """Convert a scalar `value` to the type of `column`, since in R 2 == "2" is true."""
    if np.ndim(value) or not isinstance(column, pd.Series):
        return value
    is_factor = isinstance(column.dtype, pd.CategoricalDtype)
    labels = column.cat.categories if is_factor else column
    if pd.api.types.infer_dtype(labels) == "string":
        return str(value)
    return float(value) if labels.dtype.kind in "iuf" else value


@lru_cache(maxsize=4 * MAX_TERMS)
def _compile_expression(expression: str) -> CodeType:
    tree = _HookInserter().visit(ast.parse(expression, mode="eval"))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


class _HookInserter(ast.NodeTransformer):
    """Routes operators and calls through the methods of `Evaluator`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return self._route_operator(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return self._route_operator(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            raise ValueError("join comparisons with &, as in 0 < x & x < 1.")
        return self._route_operator(node, node.ops[0], node.left, node.comparators[0])

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = decode_names(ast.unparse(node.func))
        if isinstance(node.func, ast.Name) and not (
            node.func.id in GLOBALS or hasattr(builtins, name)
        ):
            raise create_unknown_name_error("function", name, FUNCTIONS)
        self.generic_visit(node)
        arguments = [ast.Constant(name), node.func, *node.args]
        return ast.Call(ast.Name("_call_function_"), arguments, node.keywords)

    def _route_operator(self, node: ast.expr, symbol: ast.AST, *operands: ast.expr) -> ast.AST:
        name = type(symbol).__name__
        if name not in ARITHMETIC_OPERATORS | LOGICAL_OPERATORS | COMPARISON_OPERATORS:
            return self.generic_visit(node)
        arguments = [ast.Constant(name), *map(self.visit, operands)]
        return ast.Call(ast.Name("_apply_operator_"), arguments)
