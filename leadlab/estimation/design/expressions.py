"""The transforms of a formula. Expressions are interpreted node by node, so that none can run code."""

import ast
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from leadlab.arrays import Floats
from leadlab.errors import InputError, LimitError, unknown

MAX_BASIS = 50

_ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    "I": (1, np.positive),
    "abs": (1, np.abs),
    "exp": (1, np.exp),
    "log": (1, np.log),
    "log1p": (1, np.log1p),
    "log2": (1, np.log2),
    "log10": (1, np.log10),
    "sqrt": (1, np.sqrt),
    "floor": (1, np.floor),
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "clip": (3, np.clip),
}
_STANDARDISERS = ("center", "scale")
_BASES = {"poly": "degree", "bs": "df"}
TRANSFORMS = (*_ELEMENTWISE, *_STANDARDISERS, *_BASES, "C")

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_ALIAS = re.compile(r"_quoted_((?:[0-9a-f]{2})+)_")


def hide_backticks(text: str) -> str:
    """Turn each backticked name into an identifier that spells it."""
    return _QUOTED.sub(lambda m: f"_quoted_{m[1].encode().hex()}_" if m[1] else m[0], text)


def reveal(text: str, quote: str = "") -> str:
    """Undo `hide_backticks`."""
    return _ALIAS.sub(lambda m: quote + bytes.fromhex(m[1]).decode(errors="replace") + quote, text)


def _refuse(node: ast.expr) -> InputError:
    return InputError(
        f"{reveal(ast.unparse(node), '`')!r} is not allowed in a formula. Use columns, numbers, arithmetic, "
        f"comparisons and these transforms: {', '.join(TRANSFORMS)}; or compute the column beforehand."
    )


def _function(node: ast.expr) -> str | None:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np"), attr=name)):
            return name
    return None


class Expression:
    """One factor of a formula, such as `log(price)` or `C(kind, 'standard')`."""

    def __init__(self, text: str) -> None:
        self.category = False  # wrapped in C()
        self.reference: str | float | None = None
        hidden = hide_backticks(text)
        try:
            self._root = ast.parse(hidden, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(f"Cannot read {text!r} in the formula. Put odd names in backticks.") from None
        if isinstance(self._root, ast.Call) and _function(self._root) == "C":
            self._unwrap_category(self._root)
        self.column = reveal(self._root.id) if isinstance(self._root, ast.Name) else None
        self.columns = tuple(dict.fromkeys(self._check(self._root)))
        if not self.columns:
            raise InputError(f"{text!r} in the formula uses no column. Remove it.")

    def _unwrap_category(self, call: ast.Call) -> None:
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        if not call.args or len(given) > 2:
            raise _refuse(call)
        self.category, self._root = True, given[0]
        match given[1:]:
            case []:
                pass
            case (
                [ast.Constant(value=str() | int() | float() as level)]
                | [ast.Call(ast.Name("Treatment") | ast.Attribute(attr="treatment"), [ast.Constant(level)])]
                | [
                    ast.Call(
                        ast.Name("Treatment") | ast.Attribute(attr="treatment"),
                        [],
                        [ast.keyword(value=ast.Constant(level))],
                    )
                ]
            ) if isinstance(level, str | int | float):
                self.reference = level
            case _:
                raise _refuse(call)

    def _check(self, node: ast.expr) -> list[str]:
        """The columns under `node`. Anything off the list is refused before any data are touched."""
        children: list[ast.expr]
        match node:
            case ast.Name(id=name):
                return [reveal(name)]
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                return []
            case ast.Compare(ast.Name(id=name), [ast.Eq() | ast.NotEq()], [ast.Constant(value=str())]):
                return [reveal(name)]
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                children = [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                children = [operand]
            case ast.Call(args=args, keywords=keywords) if function := _function(node):
                if function not in TRANSFORMS:
                    raise unknown("formula transform", function, TRANSFORMS)
                if function in _BASES and node is self._root and not self.category:
                    self._basis_size(node)
                    return self._check(args[0])
                arity = _ELEMENTWISE[function][0] if function in _ELEMENTWISE else 1
                if keywords or len(args) != arity or function in (*_BASES, "C"):
                    raise _refuse(node)
                children = args
            case _:
                raise _refuse(node)
        return [column for child in children for column in self._check(child)]

    @staticmethod
    def _basis_size(call: ast.Call) -> int:
        function = str(_function(call))
        least = 3 if function == "bs" else 1
        match call.args, call.keywords:
            case [_, ast.Constant(value=int() as size)], []:
                pass
            case [_], [ast.keyword(name, ast.Constant(value=int() as size))] if name == _BASES[function]:
                pass
            case _:
                raise InputError(f"Write {function}(column, {_BASES[function]}) with a whole number.")
        if not least <= size <= MAX_BASIS:
            raise LimitError(f"{function}() takes {least} to {MAX_BASIS} columns, and {size} were asked for.")
        return size

    def evaluate(
        self,
        numbers: Callable[[str], Floats],
        equals: Callable[[str, str], Floats],
        state: dict[str, tuple[float, ...]],
        weights: Floats | None = None,
    ) -> Floats:
        """One value per row, or rows by columns for a basis. What `state` lacks is learnt and put there."""

        def value(node: ast.expr) -> Any:
            match node:
                case ast.Name(id=name):
                    return numbers(reveal(name))
                case ast.Constant(value=int() | float() as number):
                    return np.float64(number)
                case ast.Compare(ast.Name(id=name), [test], [ast.Constant(value=str() as text)]):
                    same = equals(reveal(name), text)
                    return same if isinstance(test, ast.Eq) else 1 - same
                case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                    return np.asarray(_OPERATORS[type(op)](value(left), value(right)), dtype=float)
                case ast.UnaryOp(sign, operand):
                    return _OPERATORS[type(sign)](value(operand))
            assert isinstance(node, ast.Call)
            function, arguments = str(_function(node)), [value(each) for each in node.args]
            if function in _ELEMENTWISE:
                return _ELEMENTWISE[function][1](*arguments)
            x, key = arguments[0], ast.unparse(node)
            if not np.isfinite(x).all():
                return x  # the caller names these rows
            if function in _STANDARDISERS:
                if key not in state:
                    state[key] = _moments(x, weights)
                return (x - state[key][0]) / (state[key][1] if function == "scale" else 1.0)
            basis = _polynomial if function == "poly" else _spline
            values, state[key] = basis(x, self._basis_size(node), state.get(key))
            return values

        with np.errstate(all="ignore"):
            return np.asarray(value(self._root), dtype=float)


def _moments(x: Floats, weights: Floats | None) -> tuple[float, float]:
    count = np.size(x) if weights is None else weights.sum()
    mean = np.average(x, weights=weights)
    variance = np.average((x - mean) ** 2, weights=weights) * (count / (count - 1) if count > 1 else 1)
    return float(mean), float(np.sqrt(variance))


def _polynomial(x: Floats, degree: int, saved: tuple[float, ...] | None) -> tuple[Floats, tuple[float, ...]]:
    from formulaic.transforms import poly

    state = {"alpha": saved[:degree], "norms2": saved[degree:]} if saved else {}
    values = np.asarray(poly(x, degree, _state=state))
    learnt = [state["alpha"][k] for k in range(degree)] + [state["norms2"][k] for k in range(degree + 1)]
    return values, tuple(map(float, learnt))


def _spline(x: Floats, df: int, saved: tuple[float, ...] | None) -> tuple[Floats, tuple[float, ...]]:
    from formulaic.transforms import basis_spline

    state: dict[str, Any] = (
        {"knots": saved, "lower_bound": saved[0], "upper_bound": saved[-1]} if saved else {}
    )
    columns = basis_spline(x, df, extrapolation="extend", _state=state)
    return np.column_stack(list(columns.values())), tuple(map(float, state["knots"]))
