"""Formulas, read without data. formulaic expands their terms, and nothing is run."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

from leadlab.errors import InputError, LimitError
from leadlab.estimation.design.expressions import Expression, hide_backticks, reveal
from leadlab.limits import require

INTERCEPT = "Intercept"
MAX_ORDER = 8
Term = tuple[str, ...]  # the expressions that are multiplied


@dataclass(frozen=True)
class Formula:
    outcome: str | None
    terms: tuple[Term, ...]
    intercept: bool

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns on the right-hand side."""
        used = (name for term in self.terms for text in term for name in Expression(text).columns)
        return tuple(dict.fromkeys(used))


def quote(column: str) -> str:
    """A column's name as it is written in a formula."""
    if "`" in column:
        raise InputError(f"Column {column!r} has a backtick in its name. Rename it.")
    return f"`{column}`"


def parse_formula(text: str) -> Formula:
    """Read "chosen ~ a + b", or a right-hand side alone. No data are needed, and nothing is run."""
    if not isinstance(text, str):
        raise InputError(f'A formula is text such as "chosen ~ price + quality", not {text!r}.')
    require("formula characters", len(text))
    return _parse(text)


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    left, tilde, right = hide_backticks(text).rpartition("~")
    if tilde and not left.strip().isidentifier():
        raise InputError(f"The left of ~ in {text!r} must be one column. Put odd names in backticks.")
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    try:
        require(
            "formula terms", _most_terms(parser.get_ast(right)) - 1, "the formula once it is multiplied out"
        )
        parsed: Any = parser.get_terms(right).root
        terms = [tuple(map(_factor_text, term.factors)) for term in parsed if str(term) != "1"]
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = reveal(str(error).partition("\n")[0], "`")
        raise InputError(f"Cannot read the formula {text!r}: {reason} Put odd names in backticks.") from None
    if max(map(len, terms), default=0) > MAX_ORDER:
        raise LimitError(f"A term of the formula multiplies more than {MAX_ORDER} factors, the limit.")
    outcome = reveal(left.strip()) if tilde else None
    return Formula(outcome, tuple(sorted(terms, key=len)), intercept=len(terms) < len(parsed))


def _most_terms(node: Any) -> float:
    """A bound on the work of expanding a parsed formula, which can be exponential in its length."""
    total, pending = 0.0, [node]
    while pending:  # long sums are walked without recursion
        node = pending.pop()
        if not hasattr(node, "operator"):
            total += 1
        elif node.operator.symbol in ("+", "-"):
            pending.extend(node.args)
        elif node.operator.symbol in ("**", "^"):
            power = str(node.args[1])
            if not power.isdecimal() or not 1 <= int(power) <= MAX_ORDER:
                raise InputError(f"A power in a formula is 1 to {MAX_ORDER}. For a square, write I(x**2).")
            total += _most_terms(node.args[0]) ** int(power)
        elif node.operator.symbol == ".":
            raise InputError("A formula cannot use '.'. List the columns.")
        else:
            sizes = [_most_terms(each) for each in node.args]
            total += prod(sizes) + (0 if node.operator.symbol == ":" else sum(sizes))
    return min(total, 1e9)


def _factor_text(factor: Any) -> str:
    if factor.eval_method.value == "lookup":
        return quote(reveal(factor.expr))
    text = reveal(factor.expr, "`")
    Expression(text)
    return text
