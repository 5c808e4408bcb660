"""Saved fits: a zip archive of JSON and plain arrays. Loading builds values, and runs no code."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from leadlab import __version__
from leadlab.errors import InputError, LeadlabError
from leadlab.estimation.saving_values import Packer, Unpacker
from leadlab.files import FilePath, atomic

FORMAT, FORMAT_VERSION = "leadlab", 1
SUFFIX = ".leadlab"
_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "statsmodels", "linearmodels", "duckdb", "pyarrow")
_version = cache(version)


def versions() -> dict[str, str]:
    """Of leadlab and of the libraries that can move a result."""
    return {"leadlab": __version__} | {name: _version(name) for name in _LIBRARIES}


def save(
    result: object, path: FilePath, *, about: Mapping[str, Any] | None = None, compress: bool = True
) -> None:
    """Write a result atomically. `about` is JSON that describes it."""
    packer = Packer()
    value = packer.pack(result)
    header = {"format": FORMAT, "version": FORMAT_VERSION, "versions": versions(), "about": dict(about or {})}
    compression = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w", compression, compresslevel=1) as archive:
        for name, content in (("header.json", header), ("value.json", value)):
            with archive.open(name, "w") as member:
                member.write(json.dumps(content, allow_nan=False).encode())
        for number, array in enumerate(packer.arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: FilePath) -> Any:
    """The result that `save` wrote, in this release or an earlier one."""
    with _opened(path) as (archive, _):

        def array(number: int) -> np.ndarray:
            with archive.open(f"arrays/{number:d}.npy") as member:
                return np.asarray(np.lib.format.read_array(member, allow_pickle=False))

        return Unpacker(array).unpack(json.loads(archive.read("value.json")))


def read_header(path: FilePath) -> dict[str, Any]:
    """The format, the versions and `about`, without loading the result."""
    with _opened(path) as (_, header):
        return header


def is_saved(path: FilePath) -> bool:
    """Workbooks are zip archives too, so look inside."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "header.json" in archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return os.fspath(path).endswith(SUFFIX)


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}. Check the path.")
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header.json"))
            if header["format"] != FORMAT:
                raise ValueError("it is in another format")
            if header["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['version']}, and this leadlab reads up to "
                    f"{FORMAT_VERSION}. Upgrade leadlab."
                )
            yield archive, header
    except LeadlabError:
        raise
    except Exception as error:  # damage can surface as almost any error of zipfile, json, numpy or pandas
        raise InputError(
            f"{path} is not a saved fit, or is damaged ({error}). Fit and save it again."
        ) from error
