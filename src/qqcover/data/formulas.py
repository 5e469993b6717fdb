"""Parsing of a model formula in the notation of R and lme4. No data are read here."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from qqcover.data.aliases import (
    QUOTED,
    convert_patsy_quotes,
    decode_names,
    encode_name,
    encode_names,
    find_candidate_names,
    mask_quotes,
)
from qqcover.data.expressions import find_variable_names, translate_expression
from qqcover.data.functions import RESERVED_NAMES
from qqcover.data.terms import SIGN, Term, TermExpander, is_parenthesized, split_operands
from qqcover.errors import InputError
from qqcover.io.names import normalize_name

MAX_LENGTH = 20_000
MAX_RANDOM_TERMS = 50
CARET_OR_PACKAGE = re.compile(rf"({QUOTED})|(\^)|\b\w+::(?=[\w.]+\s*\()")


@dataclass(frozen=True)
class RandomEffectSpec:
    """One random term: (terms | grouping), or (terms || grouping) if uncorrelated."""

    terms: list[Term]
    grouping: Term
    is_correlated: bool


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Every expression is Python, with names encoded by `encode_name`."""

    response: str
    failures: str | None  # the second argument of a response cbind(successes, failures)
    terms: list[Term]
    offsets: list[str]
    random_effects: list[RandomEffectSpec]
    ignored_powers: dict[str, int]  # see `TermExpander`
    unmatched_removals: list[Term]

    @cached_property
    def factors(self) -> list[str]:
        """The distinct factors of the fixed and random terms."""
        terms = self.terms + [term for spec in self.random_effects for term in spec.terms]
        return list(dict.fromkeys(factor for term in terms for factor in term))

    @cached_property
    def groupings(self) -> list[str]:
        """The distinct factors to the right of a |."""
        return list(dict.fromkeys(f for spec in self.random_effects for f in spec.grouping))

    @cached_property
    def expressions(self) -> list[str]:
        """Every expression but the `groupings`."""
        return [*filter(None, [self.response, self.failures]), *self.factors, *self.offsets]


def parse_formula(text: str, columns: list[str], excluded: Iterable[str] = ()) -> Formula:
    """Parse `text`. A dot expands to the `columns` not `excluded`, a response or a grouping."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise InputError(
            f"a formula is text such as 'y ~ x + group', of at most {MAX_LENGTH:,} characters."
        )
    # Python would read R's ^ as an exclusive or. A prefix such as splines:: is redundant.
    source = CARET_OR_PACKAGE.sub(lambda match: "**" if match[2] else match[1] or "", text)
    source = convert_patsy_quotes(source)
    try:
        encoded = encode_names(source, columns, RESERVED_NAMES)
        return _parse_encoded(encoded, columns, find_candidate_names(source), list(excluded))
    except (ValueError, SyntaxError, LookupError, RecursionError, MemoryError) as error:
        problem = decode_names(str(error).partition("\n")[0])
        raise InputError(f"cannot read the formula {text!r:.300}: {problem}") from None


def parse_parameter_formula(
    parameter: str, text: str, mean_formula: str, columns: list[str], excluded: Iterable[str] = ()
) -> Formula:
    """Parse `text`, the one-sided formula of `parameter`, with the response of `mean_formula`."""
    response = mean_formula[: mask_quotes(mean_formula).index("~")]
    try:
        formula = parse_formula(response + text, columns, excluded)
    except InputError as error:
        problem = str(error).removeprefix(f"cannot read the formula {response + text!r:.300}: ")
        raise InputError(f"cannot read {parameter}={text!r:.300}: {problem}") from None
    if formula.random_effects or formula.offsets or not formula.terms:
        raise InputError(
            f"{parameter}={text!r:.300} needs one or more terms, and no offset or random term."
        )
    response_names = {*find_variable_names(formula.response)}
    if any(response_names.issubset(find_variable_names(factor)) for factor in formula.factors):
        raise InputError(f"{parameter}={text!r:.300} cannot depend on the response.")
    return formula


def _parse_encoded(
    text: str, columns: list[str], used_names: list[str], excluded: list[str]
) -> Formula:
    sides = [side for _, side in split_operands(text, "(~)")]
    if len(sides) != 2:
        raise ValueError("a formula looks like 'y ~ x + group'.")
    response, failures = _parse_response(sides[0])
    fixed_text, random_effects, random_powers = _extract_random_effects(sides[1])
    groupings = [factor for spec in random_effects for factor in spec.grouping]
    for expression in response, failures or "", *groupings:
        excluded += map(decode_names, find_variable_names(expression))
    expander = TermExpander(_find_dot_columns(columns, used_names, excluded))
    terms = expander.expand(fixed_text)
    offsets = [term for term in terms if _has_offset(term)]
    if any(len(term) > 1 or not term[0].startswith("offset(") for term in offsets) or any(
        _has_offset(term) for spec in random_effects for term in spec.terms
    ):
        raise ValueError("an offset must be a term by itself.")
    terms = [term for term in terms if term not in offsets]
    if (response,) in terms:
        raise ValueError(f"{response} is on both sides of ~.")
    return Formula(
        response,
        failures,
        terms,
        [term[0] for term in offsets],
        random_effects,
        expander.ignored_powers | random_powers,
        expander.unmatched_removals,
    )


def _has_offset(term: Term) -> bool:
    return any(re.search(r"\boffset\(", factor) for factor in term)


def _parse_response(text: str) -> tuple[str, str | None]:
    """Return the response and the failures. As in R, the left side is arithmetic, not terms."""
    expression = translate_expression(text[1:-1] if text[:1] + text[-1:] == "{}" else text)
    tree = ast.parse(expression, mode="eval").body
    if isinstance(tree, ast.Tuple) or not find_variable_names(expression):
        raise ValueError("a formula has one response to the left of ~.")
    match tree:
        case ast.Call(ast.Name("cbind"), [successes, failures]):
            return ast.unparse(successes), ast.unparse(failures)
        case ast.Call(ast.Name("Surv")):
            raise ValueError("for a censored response, put the time left of ~ and give `event`.")
    return expression, None


def _find_dot_columns(columns: list[str], used_names: list[str], excluded: list[str]) -> list[str]:
    """Return the `columns` not `excluded`, spelled as in `used_names` so that `. - x` matches."""
    exact = set(columns)
    spelling = {normalize_name(name): name for name in used_names if name not in exact}
    omitted = {
        name if name in exact else spelling.get(normalize_name(name), name) for name in excluded
    }
    folded = {normalize_name(name) for name in omitted - exact}
    return [
        encode_name(spelling.get(normalize_name(name), name), RESERVED_NAMES)
        for name in columns
        if name not in omitted and normalize_name(name) not in folded
    ]


def _extract_random_effects(text: str) -> tuple[str, list[RandomEffectSpec], dict[str, int]]:
    """Split the right side into its fixed part, its random terms and their ignored powers."""
    fixed_parts, specs = [], []
    ignored_powers: dict[str, int] = {}
    for sign, operand in split_operands(text, SIGN):
        is_candidate = sign != "-" and is_parenthesized(operand)
        sides = split_operands(operand[1:-1], r"(\|\|?)") if is_candidate else []
        if len(sides) < 2:
            fixed_parts.append(f"{sign} {operand}")
            continue
        if len(sides) > 2:
            raise ValueError("a random term has one bar, as in (1 | g).")
        (_, left), (bar, right) = sides
        terms = TermExpander(ignored_powers=ignored_powers).expand(left)
        groupings = TermExpander(has_intercept=False).expand(right)
        if not (terms and groupings and all(groupings)):
            raise ValueError("a random term looks like (1 | g) or (1 + x | g).")
        specs += [RandomEffectSpec(terms, grouping, bar == "|") for grouping in groupings]
        if len(specs) > MAX_RANDOM_TERMS:
            raise ValueError(f"it has more than {MAX_RANDOM_TERMS} random terms.")
    return " ".join(fixed_parts) or "1", specs, ignored_powers
