"""Finished stages of a study, kept on disk until its outputs are written, so that a killed run resumes."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar, cast

from leadlab.errors import InputError
from leadlab.estimation.saving import SUFFIX, load, save

Result = TypeVar("Result")


@dataclass(frozen=True)
class Stages:
    """A stage's file is named by a hash of all that it depends on, so a stale one is never read."""

    folder: Path | None  # None keeps nothing, as on a cluster's worker
    key: str = ""

    @classmethod
    def beside(cls, output: Path) -> "Stages":
        """Each output has its own stages, so that runs which share a folder leave each other alone."""
        return cls(output.with_name(f".{output.name}.stages"))

    def given(self, *inputs: Any) -> "Stages":
        """The stages that also depend on `inputs`, which are plain values."""
        text = json.dumps([self.key, *inputs], default=str)
        return replace(self, key=hashlib.sha256(text.encode()).hexdigest())

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{name}-{self.key[:24]}{SUFFIX}"

    def finished(self, name: str) -> Any:
        """The stage's result, or None."""
        if self.folder is None or not self._path(name).exists():
            return None
        try:
            return load(self._path(name))
        except InputError:
            return None  # a damaged stage is only done again

    def keep(self, name: str, result: Result) -> Result:
        if self.folder is not None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # stages hold the log's rows
            save(result, self._path(name), compress=False)
        return result

    def run(self, name: str, work: Callable[[], Result]) -> Result:
        found = self.finished(name)
        return self.keep(name, work()) if found is None else cast(Result, found)

    def clear(self) -> None:
        if self.folder is not None:
            shutil.rmtree(self.folder, ignore_errors=True)


NO_STAGES = Stages(None)
