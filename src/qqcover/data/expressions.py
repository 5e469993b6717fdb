"""Translation of one expression, such as I(x > 0 & !z), from R's syntax to Python's."""

import ast
import re
from functools import lru_cache

from qqcover.data.aliases import QUOTED, encode_name
from qqcover.data.assembly import MAX_TERMS
from qqcover.data.functions import CONSTANTS, FUNCTIONS, NAMESPACES

# Python's `and`, `or` and `not` have the precedence of R's &, | and !. A %special% operator
# becomes a placeholder between two @ operators, which `_OperatorTranslator` removes.
OPERATORS = frozendict(
    {
        "&": " and ",
        "&&": " and ",
        "|": " or ",
        "||": " or ",
        "!": " not ",
        "%in%": " @ _isin_ @ ",
        "%%": " @ _modulo_ @ ",
        "%/%": " @ _quotient_ @ ",
    }
)
R_TOKEN = re.compile(
    rf"""{QUOTED}
    | (?P<operator>&&?|\|\|?|!(?!=)|%(?:in|/)?%)
    | (?<![\w.])(?:
        (?P<integer>\d+)L\b
        | (?P<keyword>[^\W\d]\w*(?:\.\w+)+)(?=\s*=[^=])
        | (?P<function>[^\W\d][\w.]*)(?=\s*\()
    )""",
    re.VERBOSE,
)


def translate_expression(text: str) -> str:
    """Return `text` as normalized Python, or raise ValueError if it is neither R nor Python."""
    try:
        tree = ast.parse(f"({R_TOKEN.sub(_translate_token, text)})", mode="eval")
    except SyntaxError:
        if "$" in text:
            raise ValueError("name a column by itself: x, not data$x.") from None
        raise ValueError(
            f"{text.strip()!r:.100} is not one expression. Join terms with +, and put a name "
            "with spaces in `backticks`."
        ) from None
    return ast.unparse(_OperatorTranslator().visit(tree))


@lru_cache(maxsize=4 * MAX_TERMS)
def find_variable_names(expression: str) -> tuple[str, ...]:
    """Return the names of the columns that the Python `expression` uses, without duplicates."""
    nodes = list(ast.walk(ast.parse(expression)))
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in callees)
    return tuple(dict.fromkeys(n for n in names if n not in NAMESPACES and n not in CONSTANTS))


def _translate_token(match: re.Match[str]) -> str:
    if match["operator"]:
        return OPERATORS[match["operator"]]
    if match["keyword"]:
        return match["keyword"].replace(".", "_")
    if (name := match["function"]) and "." in name and name in FUNCTIONS:
        return encode_name(name, ())
    return match["integer"] or match[0]


class _OperatorTranslator(ast.NodeTransformer):
    """Replaces the placeholders of `OPERATORS` with elementwise operations."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        result, *operands = map(self.visit, node.values)
        for operand in operands:
            result = ast.BinOp(result, operator, operand)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operator = ast.Invert() if isinstance(node.op, ast.Not) else node.op
        return ast.UnaryOp(operator, self.visit(node.operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        match node:
            case ast.BinOp(ast.BinOp(left, ast.MatMult(), ast.Name(name)), ast.MatMult(), right):
                # In R, a * b %% c is a * (b %% c). Parentheses would shift `col_offset`.
                if (
                    isinstance(left, ast.BinOp)
                    and isinstance(left.op, ast.Mult | ast.Div)
                    and left.col_offset == node.col_offset
                ):
                    inner = self._create_special(name, left.right, right)
                    return ast.BinOp(self.visit(left.left), left.op, inner)
                return self._create_special(name, left, right)
        return ast.BinOp(self.visit(node.left), node.op, self.visit(node.right))

    def _create_special(self, name: str, left: ast.expr, right: ast.expr) -> ast.expr:
        left, right = self.visit(left), self.visit(right)
        if name == "_isin_":
            return ast.Call(ast.Name("isin"), [left, right])
        return ast.BinOp(left, {"_modulo_": ast.Mod(), "_quotient_": ast.FloorDiv()}[name], right)
