"""Expansion of a formula's operators (+, -, *, /, %in%, : and **) into terms, by R's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, chain, product

from qqcover.data.aliases import mask_quotes
from qqcover.data.assembly import MAX_TERMS
from qqcover.data.expressions import find_variable_names, translate_expression

MAX_PRODUCTS = 100_000  # pairs of terms in the expansion of one operator
TOO_MANY_TERMS = f"it expands to more than {MAX_TERMS:,} terms, which is the limit."
# Group 1 is the operator. A sign that follows another operator, as in x**-1, is not a separator.
SIGN = r"[*/:%]\s*[+-]|\de-\d|([+-])"
PRODUCT_OPERATORS = r"\*\*|%/%|([*/])", "(%in%)", "(:)"  # by increasing precedence
ARITHMETIC_OPERATOR = re.compile(r"[<>=!&%@]")

# A term is a product of factors, each of which is a Python expression. The intercept has none.
type Term = tuple[str, ...]


def mask_brackets(text: str) -> str:
    """Return `text` with an underscore for each character inside quotes or brackets."""
    masked = mask_quotes(text)
    depths = list(accumulate(((c in "([{") - (c in ")]}") for c in masked), initial=0))
    if depths[-1] or min(depths) < 0:
        raise ValueError("its brackets do not match.")
    return "".join("_" if depths[i] and depths[i + 1] else c for i, c in enumerate(masked))


def split_operands(text: str, pattern: str) -> list[tuple[str, str]]:
    """Split `text` at group 1 of `pattern`, outside brackets, into (operator, operand) pairs.

    The first pair's operator is the empty string.
    """
    pairs, operator, start = [], "", 0
    for match in re.finditer(pattern, mask_brackets(text)):
        if match[1]:
            pairs.append((operator, text[start : match.start(1)].strip()))
            operator, start = match[1], match.end(1)
    return [*pairs, (operator, text[start:].strip())]


def is_parenthesized(text: str) -> bool:
    """Return whether one pair of parentheses encloses all of `text`."""
    return bool(re.fullmatch(r"\(_*\)", mask_brackets(text)))


@dataclass
class TermExpander:
    """Expands one side of a formula, and records what the expansion discards."""

    dot_columns: list[str] | None = None  # None where a dot is not allowed
    has_intercept: bool = True
    has_dot: bool = False
    # Each factor that was multiplied by itself, which has no effect in a formula, and the exponent.
    ignored_powers: dict[str, int] = field(default_factory=dict)
    unmatched_removals: list[Term] = field(default_factory=list)  # only allowed after a dot

    def expand(self, text: str) -> list[Term]:
        """Return the terms of `text` by increasing degree, the intercept first."""
        if not text.strip():
            raise ValueError("a side of ~ or | is empty. Write 1 for a mean alone.")
        terms = sorted(self._expand_sum(text, is_added=True), key=len)
        return [(), *terms] if self.has_intercept else terms

    def _expand_sum(self, text: str, is_added: bool) -> list[Term]:
        """Expand a + b - c. `is_added` is False inside a subtraction, where 1 and 0 swap."""
        pairs = split_operands(text, SIGN)
        if not pairs[-1][1]:
            raise ValueError("an operator lacks its operand.")
        terms: dict[frozenset[str], Term] = {}
        is_negative = False
        for operator, operand in pairs:
            is_negative ^= operator == "-"
            if not operand:
                continue
            if operand in ("0", "1"):
                self.has_intercept = (operand == "1") == (is_added != is_negative)
            else:
                for term in self._expand_product(operand, is_added != is_negative):
                    if not is_negative:
                        terms.setdefault(frozenset(term), term)
                    elif not terms.pop(frozenset(term), None):
                        self._record_unmatched_removal(term)
            is_negative = False
        return _deduplicate(terms.values())

    def _record_unmatched_removal(self, term: Term) -> None:
        if not self.has_dot:
            name = ":".join(term)
            raise ValueError(
                f"- removes a term, and no {name} precedes it. For a difference, write "
                f"I(x - {name})."
            )
        self.unmatched_removals.append(term)

    def _expand_product(self, text: str, is_added: bool, level: int = 0) -> list[Term]:
        """Expand the operators in `PRODUCT_OPERATORS[level:]`, from left to right."""
        if level == len(PRODUCT_OPERATORS):
            return self._expand_power(text, is_added)
        pairs = split_operands(text, PRODUCT_OPERATORS[level])
        if len(pairs) == 1:
            return self._expand_product(text, is_added, level + 1)
        operands = [
            [] if _is_number(operand) else self._expand_product(operand, is_added, level + 1)
            for _, operand in pairs
        ]
        if not all(operands):
            raise ValueError(f"a number is not a term. For arithmetic, write I({text}).")
        has_dot = re.search(r"(?<![\w.)\]])\.(?![\w.])", mask_quotes(text))
        terms = operands[0]
        for (operator, _), right in zip(pairs[1:], operands[1:], strict=True):
            if not has_dot:
                for factor in sorted({*chain(*terms)} & {*chain(*right)}):
                    self.ignored_powers.setdefault(factor, 2)
            match operator:
                case "*":
                    terms = _deduplicate([*terms, *right, *_multiply(terms, right)])
                case "/":
                    terms = _deduplicate([*terms, *_multiply([(*chain(*terms),)], right)])
                case "%in%":
                    terms = _multiply([(*chain(*right),)], terms)
                case _:
                    terms = _multiply(terms, right)
        return terms

    def _expand_power(self, text: str, is_added: bool) -> list[Term]:
        """Expand (a + b)**k into all interactions of up to k terms."""
        (_, base), *exponents = split_operands(text, r"(\*\*)")
        if not exponents:
            return self._expand_atom(base, is_added)
        exponent = exponents[0][1].strip("() ")
        order = int(exponent) if len(exponents) == 1 and exponent.isdecimal() else 0
        if not order or _is_number(base) or not (terms := self._expand_atom(base, is_added)):
            raise ValueError(
                f"^ takes terms and a whole number, as in (a + b)^2. For a power, write I({text})."
            )
        if len(terms) == 1 and order > 1 and base != ".":
            if is_parenthesized(base):
                raise ValueError(
                    f"^ crosses terms, and {base} is one. For a power, write I({text})."
                )
            self.ignored_powers[terms[0][0]] = order
        power = terms
        for _ in range(min(order, len(terms)) - 1):
            power = _multiply(power, terms)
        return power

    def _expand_atom(self, text: str, is_added: bool) -> list[Term]:
        if not text:
            raise ValueError("an operator lacks its operand.")
        if text == ".":
            if self.dot_columns is None:
                raise ValueError("a random term names its columns, and has no dot.")
            self.has_dot = True
            return [(name,) for name in self.dot_columns]
        masked = mask_brackets(text)
        if "|" in masked or "~" in masked:
            raise ValueError(
                "it has one ~, and a random term is added in brackets: y ~ x + (1 | g)."
            )
        if ARITHMETIC_OPERATOR.search(masked):
            raise ValueError(f"{text} is not a term. Write I({text}).")
        if is_parenthesized(text):
            if not ARITHMETIC_OPERATOR.search(mask_brackets(text[1:-1]).replace("%in%", "")):
                return self._expand_sum(text[1:-1], is_added)
            text = f"I{text}"
        elif re.fullmatch(r"\{_*\}", masked):
            text = text[1:-1]
        factor = translate_expression(text)
        if not find_variable_names(factor):
            raise ValueError(f"{text} names no column. Put an awkward name in `backticks`.")
        return [(factor,)]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\s*\.?\d[\d.e-]*", text))


def _multiply(left: list[Term], right: list[Term]) -> list[Term]:
    if len(left) * len(right) > MAX_PRODUCTS:
        raise ValueError(TOO_MANY_TERMS)
    return _deduplicate((*dict.fromkeys(a + b),) for a, b in product(left, right))


def _deduplicate(terms: Iterable[Term]) -> list[Term]:
    """Return the first occurrence of each term, whatever the order of its factors."""
    distinct: dict[frozenset[str], Term] = {}
    for term in terms:
        distinct.setdefault(frozenset(term), term)
    # Twice the limit allows for terms that are removed later, as in . - id.
    if len(distinct) > 2 * MAX_TERMS:
        raise ValueError(TOO_MANY_TERMS)
    return list(distinct.values())
