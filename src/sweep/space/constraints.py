"""Constraints such as `size <= 1e6`. They are parsed and measured, and never run as code."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from sweep.space.dimensions import is_number

UNMEASURABLE = 1e6  # the excess of NaN, or of text where a number belongs
_OFF, _UNKNOWN = object(), object()  # a key that a condition has switched off; a metric to come
_BARELY = 1e-12  # the excess of equal sides under < and >
# Text in quotes, a number, and a name: plain, or in backticks.
_TOKEN = re.compile(
    r"""'[^']*'|"[^"]*"|(?<![\w.])\.?\d[\w.]*(?:(?<=[eE])[+-]\d+)?"""
    r"|`(?P<quoted>[^`]+)`|(?P<name>[^\W\d][\w.@]*(?:[/-][\w.@]+)*)"
)
_WORDS = {"and": "and", "or": "or", "true": "True", "false": "False", "null": "None"}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}
_COMPARISONS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)


@dataclass(frozen=True)
class Constraint:
    text: str
    swept: tuple[str, ...] = ()  # those of its names that are parameters
    constants: tuple[tuple[str, Any], ...] = ()  # the config's values, where no metric has the name

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys(_parse(self.text)[1])]

    @property
    def metrics(self) -> list[str]:
        """The names whose values a trial may give. None, if the point alone decides."""
        others = [name for name in self.names if name not in self.swept]
        return [] if self.swept and len(others) == len(self.constants) else others

    def excess(self, params: Mapping[str, Any], metrics: Mapping[str, Any]) -> float | None:
        """Say by what share of its limit it is broken: at most 0 if it holds, None if unknown."""
        known = dict(self.constants) | {
            name: metrics[name] for name in self.metrics if name in metrics
        }
        known |= {name: params.get(name, _OFF) for name in self.swept}
        tree, names = _parse(self.text)
        return _excess(tree, [known.get(name, _UNKNOWN) for name in names])


def check_constraint(text: str) -> str:
    """Give the text back, or raise ValueError with what is wrong with it."""
    _parse(text)
    return text


def bind(
    text: str, swept: Collection[str], words: Collection[str], config: Mapping[str, Any]
) -> Constraint:
    """Settle what a constraint's names are: parameters, their choices, config keys or metrics."""

    def settle(token: re.Match[str]) -> str:
        name = token["name"]
        if not name or name in swept or name in _WORDS:
            return token[0]
        if name in words and re.search(r"[=!]=\s*$", text[: token.start()]):
            return repr(name)
        parts = re.split(r"([/-])", name)  # `width/heads` is a quotient, and `val/acc` a name
        known = (part in swept or part in config or part[0].isdigit() for part in parts[::2])
        return " ".join(parts) if name not in config and all(known) else name

    settled = _TOKEN.sub(settle, text)
    names = Constraint(settled).names
    constants = tuple((n, config[n]) for n in names if n in config and n not in swept)
    return Constraint(settled, tuple(name for name in names if name in swept), constants)


@cache
def _parse(text: str) -> tuple[ast.expr, tuple[str, ...]]:
    """Give the tree, in which `v2` stands for the third name, and the names."""
    names: list[str] = []

    def stand_in(token: re.Match[str]) -> str:
        name = token["name"] or token["quoted"]
        if not name or token[0].lower() in _WORDS:
            return _WORDS.get(token[0].lower(), token[0])
        names.append(name)
        return f"v{len(names) - 1}"

    plain = text.replace("≤", "<=").replace("≥", ">=").strip()
    try:
        tree = ast.parse(_TOKEN.sub(stand_in, plain), mode="eval").body
        sound = _is_condition(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        sound = False
    if not (sound and names):
        raise ValueError(
            f"{text!r} is none. Compare names and plain numbers with <, <=, >, >=, == or !=."
        )
    return tree, tuple(names)


def _is_condition(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_condition, node.values))
    return (
        isinstance(node, ast.Compare)
        and all(isinstance(op, _COMPARISONS) for op in node.ops)
        and all(map(_is_term, [node.left, *node.comparators]))
    )


def _is_term(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return type(node.op) in _ARITHMETIC and _is_term(node.left) and _is_term(node.right)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.USub) and _is_term(node.operand)
    return isinstance(node, ast.Name | ast.Constant)


def _excess(node: ast.expr, values: list[Any]) -> float | None:
    if isinstance(node, ast.BoolOp):
        pick = max if isinstance(node.op, ast.And) else min
        parts: list[Any] = [_excess(part, values) for part in node.values]
        return None if None in parts else float(pick(parts))
    assert isinstance(node, ast.Compare)
    used = [values[int(each.id[1:])] for each in ast.walk(node) if isinstance(each, ast.Name)]
    if _OFF in used or _UNKNOWN in used:
        return -1.0 if _OFF in used else None
    sides = pairwise([node.left, *node.comparators])
    return max(_gap(op, *pair, values) for op, pair in zip(node.ops, sides, strict=True))


def _gap(op: ast.cmpop, left: ast.expr, right: ast.expr, values: list[Any]) -> float:
    try:
        a, b = _value(left, values), _value(right, values)
        if isinstance(op, ast.Eq | ast.NotEq):
            same = math.isclose(a, b) if is_number(a) and is_number(b) else a == b
            return -1.0 if same == isinstance(op, ast.Eq) else 1.0
        limit = a if isinstance(left, ast.Constant) else b
        gap: float = (a - b if isinstance(op, ast.Lt | ast.LtE) else b - a) / (abs(limit) or 1)
    except (TypeError, ValueError, ArithmeticError):
        return UNMEASURABLE
    if gap == 0 and isinstance(op, ast.Lt | ast.Gt):
        return _BARELY
    return gap if math.isfinite(gap) else UNMEASURABLE


def _value(node: ast.expr, values: list[Any]) -> Any:
    if isinstance(node, ast.BinOp):
        sides = (_value(side, values) + 0.0 for side in (node.left, node.right))
        return _ARITHMETIC[type(node.op)](*sides)
    if isinstance(node, ast.UnaryOp):
        return -_value(node.operand, values)
    if isinstance(node, ast.Name):
        return values[int(node.id[1:])]
    assert isinstance(node, ast.Constant)
    return node.value
