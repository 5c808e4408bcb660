"""Results as JSON and arrays, and back. Each JSON object is tagged with its kind of value."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from leadlab.data_schemas.market import Market
from leadlab.errors import InputError

_MODULE = re.compile(
    r"leadlab\.(data_schemas|estimation|counterfactuals|simulation|reports|study)(\.[a-z]\w*)+"
)
_MASKED = re.compile(r"boolean|U?Int(8|16|32|64)|Float(32|64)")


class Packer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[int, int] = {}

    def pack(self, value: Any) -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
            value = value.item()
        match value:
            case float() if not math.isfinite(value):
                return {"kind": "float", "text": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case _ if value is pd.NA or value is pd.NaT:
                return None
            case list():
                return [self.pack(each) for each in value]
            case tuple():
                return {"kind": "tuple", "items": self.pack(list(value))}
            case Mapping():
                return {"kind": "dict", "items": [[self.pack(k), self.pack(v)] for k, v in value.items()]}
            case datetime() | np.datetime64():
                stamp = pd.Timestamp(value)
                return {"kind": "timestamp", "text": stamp.isoformat(), "zone": _zone_name(stamp.tz)}
            case date():
                return {"kind": "date", "text": value.isoformat()}
            case Decimal():
                return {"kind": "decimal", "text": str(value)}
            case pd.Interval():
                return {
                    "kind": "interval",
                    "ends": self.pack([value.left, value.right]),
                    "closed": value.closed,
                }
            case np.ndarray():
                return self._array(value)
            case pd.Index():
                return self._index(value)
            case pd.Series():
                labels = {"index": self._index(value.index), "name": self.pack(value.name)}
                return {"kind": "series", "values": self._column(value), **labels}
            case pd.DataFrame():
                labels = {"index": self._index(value.index), "columns": self._index(value.columns)}
                return {
                    "kind": "frame",
                    "values": [self._column(each) for _, each in value.items()],
                    **labels,
                }
        kind = type(value)
        if not dataclasses.is_dataclass(kind) or not _MODULE.fullmatch(kind.__module__):
            raise InputError(f"A {kind.__name__} cannot be saved. Convert it to text, numbers or dates.")
        fields = {field.name: self.pack(getattr(value, field.name)) for field in dataclasses.fields(kind)}
        return {"kind": "record", "module": kind.__module__, "name": kind.__name__, "fields": fields}

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"kind": "objects", "items": self.pack(list(array.ravel())), "shape": list(array.shape)}
        if id(array) not in self._numbers:
            self._numbers[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"kind": "array", "number": self._numbers[id(array)]}

    def _index(self, index: pd.Index) -> dict[str, Any]:
        names = self.pack(list(index.names))
        if isinstance(index, pd.RangeIndex):
            return {"kind": "range", "range": [index.start, index.stop, index.step], "names": names}
        levels = [self._column(pd.Series(index.get_level_values(level))) for level in range(index.nlevels)]
        return {"kind": "index", "levels": levels, "names": names, "multi": isinstance(index, pd.MultiIndex)}

    def _column(self, column: pd.Series) -> dict[str, Any]:
        dtype = column.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            parts = {
                "codes": self._array(column.cat.codes.to_numpy()),
                "levels": self._index(dtype.categories),
            }
            return {"kind": "categorical", "ordered": bool(dtype.ordered), **parts}
        if isinstance(dtype, pd.DatetimeTZDtype):
            utc = self._array(column.dt.tz_convert(None).to_numpy())
            return {"kind": "zoned", "utc": utc, "zone": _zone_name(dtype.tz)}
        if isinstance(dtype, np.dtype) and not dtype.hasobject:
            return self._array(column.to_numpy())
        if _MASKED.fullmatch(str(dtype)):
            filled = self._array(column.to_numpy(dtype.type, na_value=False if dtype.kind == "b" else 0))
            return {"kind": "masked", "values": filled, "blank": self._array(column.isna().to_numpy())}
        if dtype.kind in "biuf":
            return self._array(
                column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy()
            )
        if pd.api.types.infer_dtype(column) != "string":
            return self._array(column.to_numpy(object))
        codes, distinct = pd.factorize(column)
        texts = {"texts": [str(text) for text in distinct], "object": isinstance(dtype, np.dtype)}
        return {"kind": "text", "codes": self._array(codes.astype(np.int32)), **texts}


def _zone_name(zone: tzinfo | None) -> str | float | None:
    """An IANA name, or seconds east of UTC."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if (offset := zone.utcoffset(None)) is None:
        raise InputError(f"The time zone {zone} cannot be saved. Set `timezone` to its name.")
    return offset.total_seconds()


def _zone(name: str | float) -> tzinfo | str:
    return ZoneInfo(name).key if isinstance(name, str) else timezone(timedelta(seconds=name))


class Unpacker:
    def __init__(self, array: Callable[[int], np.ndarray]) -> None:
        self._array = array

    def unpack(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.unpack(each) for each in node]
        if not isinstance(node, dict):
            return node
        if node["kind"] == "record":
            return _record(
                node["module"], node["name"], {k: self.unpack(v) for k, v in node["fields"].items()}
            )
        part = {key: self.unpack(value) for key, value in node.items()}
        match node["kind"]:
            case "float":
                return float(part["text"])
            case "tuple":
                return tuple(part["items"])
            case "dict":
                return dict(part["items"])
            case "timestamp":
                stamp = pd.Timestamp(part["text"])
                return stamp if part["zone"] is None else stamp.tz_convert(_zone(part["zone"]))
            case "date":
                return date.fromisoformat(part["text"])
            case "decimal":
                return Decimal(part["text"])
            case "interval":
                return pd.Interval(part["ends"][0], part["ends"][1], part["closed"])
            case "array":
                return self._array(part["number"])
            case "objects":
                return np.fromiter(part["items"], object).reshape(part["shape"])
            case "text":
                texts = np.array([*part["texts"], None], object)[part["codes"]]
                return texts if part["object"] else pd.Series(texts).array
            case "masked":
                return pd.Series(pd.array(part["values"])).mask(part["blank"]).array
            case "categorical":
                return pd.Categorical.from_codes(part["codes"], part["levels"], ordered=part["ordered"])
            case "zoned":
                return pd.DatetimeIndex(part["utc"]).tz_localize("UTC").tz_convert(_zone(part["zone"])).array
            case "range":
                return pd.RangeIndex(*part["range"]).set_names(part["names"])
            case "index":
                levels = [pd.Index(_series(each)) for each in part["levels"]]
                levels = [
                    pd.Index(list(each)) if each.inferred_type == "interval" else each for each in levels
                ]
                return (pd.MultiIndex.from_arrays(levels) if part["multi"] else levels[0]).set_names(
                    part["names"]
                )
            case "series":
                return _series(part["values"]).set_axis(part["index"]).rename(part["name"])
            case "frame":
                columns = dict(enumerate(map(_series, part["values"])))
                frame = pd.DataFrame(columns, pd.RangeIndex(len(part["index"])))
                return frame.set_axis(part["index"]).set_axis(part["columns"], axis=1)
        raise ValueError(f"it holds a value of the unknown kind {node['kind']!r}")


def _series(values: Any) -> pd.Series:
    return pd.Series(values, dtype=object if values.dtype == object else None, copy=False)


def _record(module: str, name: str, saved: dict[str, Any]) -> Any:
    """Only leadlab's dataclasses, filled in without calling them. A field added since takes its default."""
    kind: Any = vars(import_module(module)).get(name) if _MODULE.fullmatch(module) else None
    if not (isinstance(kind, type) and kind.__module__ == module and dataclasses.is_dataclass(kind)):
        raise ValueError(f"it names {module}.{name}, which is no result of leadlab")
    record: Any = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in saved:
            value = saved[field.name]
        elif field.default is not dataclasses.MISSING:
            value = field.default
        elif field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
        else:
            raise ValueError(f"its {name} lacks {field.name}")
        object.__setattr__(record, field.name, value)
    if isinstance(record, Market):
        _require_consistent(record)
    return record


def _require_consistent(market: Market) -> None:
    """Compiled code indexes with these arrays unchecked."""
    rows = len(market.rows)
    bounds = {
        "lead": (0, rows),
        "agent": (0, rows),
        "earlier_row": (-1, rows),
        "regime": (0, market.n_regimes),
    }
    names = (*bounds, "time", "age", "day", "available", "unseen")
    if not (
        all(getattr(market, name).shape == (rows,) for name in names)
        and all(
            low <= (v := getattr(market, name)).min() <= v.max() < high
            for name, (low, high) in bounds.items()
        )
        and (market.starts[0], market.starts[-1]) == (0, rows)
        and (np.diff(market.starts) > 0).all()
    ):
        raise ValueError("its market's arrays do not agree")
