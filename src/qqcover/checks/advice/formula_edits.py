"""Edits to the text of a formula, which leave the rest as the user spelled it."""

import re
from collections.abc import Sequence

from qqcover.checks.advice.transforms import TRANSFORMS
from qqcover.data.aliases import mask_quotes
from qqcover.data.terms import SIGN, is_parenthesized, split_operands
from qqcover.errors import InputError

SINGLE_NAME = re.compile(r"`[^`]*`|[\w.]+")
PRODUCT = r"(:|(?<!\*)\*(?!\*))"
BAR = r"(\|\|?)"


def append_terms(formula: str, terms: Sequence[str]) -> str:
    """Return `formula` with `terms` added."""
    return " + ".join([formula.rstrip(), *terms])


def transform_response(formula: str, transform: str) -> str:
    """Return `formula` with `transform`, a key of `TRANSFORMS`, applied to its response."""
    response, right_side = _split_sides(formula)
    response = response.removeprefix("{").removesuffix("}")
    template = TRANSFORMS[transform].formula_template
    if not (SINGLE_NAME.fullmatch(response) or template.endswith("({})")):
        response = f"({response})"
    return f"{template.format(response)} ~ {right_side}"


def replace_factor(formula: str, old: str, new: str) -> str:
    """Return `formula` with the factor `new` in place of `old` in its fixed terms.

    Where `old` is implicit, as in a dot or a parenthesized sum, only its main effect is replaced.
    """
    response, right_side = _split_sides(formula)
    operands = split_operands(right_side, SIGN)
    edited = [
        (sign, operand if sign == "-" else _replace_in_product(operand, old, new))
        for sign, operand in operands
    ]
    if edited == operands:
        return f"{formula.rstrip()} - {old} + {new}"
    return f"{response} ~ {_join_operands(edited)}"


def replace_by_spline(formula: str, factor: str, column: str, df: int) -> str:
    """Return `formula` with a natural spline in `column` for `factor`, or else for `column`."""
    return replace_factor(formula, factor if factor in formula else column, f"ns({column}, {df})")


def apply_logs(formula: str, columns: Sequence[str]) -> str:
    """Return `formula` with the log of each of `columns` in its fixed terms."""
    for column in columns:
        formula = replace_factor(formula, column, f"log({column})")
    return formula


def list_groupings(formula: str) -> list[str]:
    """Return the distinct texts to the right of a bar in `formula`."""
    operands = split_operands(_split_sides(formula)[1], SIGN)
    return list(dict.fromkeys(x[2] for _, text in operands if (x := _split_random_term(text))))


def add_random_slope(formula: str, factor: str, grouping: str) -> str:
    """Return `formula` with a slope for `factor` in the first random term of `grouping`."""
    response, right_side = _split_sides(formula)
    operands = split_operands(right_side, SIGN)
    for index, (sign, operand) in enumerate(operands):
        if (parts := _split_random_term(operand)) and parts[2] == grouping:
            operands[index] = sign, f"({parts[0]} + {factor} {parts[1]} {grouping})"
            return f"{response} ~ {_join_operands(operands)}"
    raise InputError(f"the formula has no random term for {grouping}.")


def _split_random_term(term: str) -> tuple[str, str, str] | None:
    """Return the effects, the bar and the grouping of `term`, or None if it is a fixed term."""
    sides = split_operands(term[1:-1], BAR) if is_parenthesized(term) else []
    return (sides[0][1], *sides[1]) if len(sides) == 2 else None


def _split_sides(formula: str) -> tuple[str, str]:
    index = mask_quotes(formula).index("~")
    return formula[:index].strip(), formula[index + 1 :].strip()


def _join_operands(operands: list[tuple[str, str]]) -> str:
    return " ".join(part for pair in operands for part in pair if part)


def _replace_in_product(term: str, old: str, new: str) -> str:
    """Return `term`, such as "a * b", with `new` for the factor `old`, whatever its spacing."""
    factors = split_operands(term, PRODUCT)
    key = re.sub(r"[\s`]", "", old)
    edited = [(op, new if re.sub(r"[\s`]", "", text) == key else text) for op, text in factors]
    if edited == factors:
        return term
    return "".join(operator.replace("*", " * ") + text for operator, text in edited)
