"""How the tastes are integrated out."""

from dataclasses import dataclass
from typing import Literal, get_args

from leadlab.errors import unknown
from leadlab.limits import require
from leadlab.plain_settings import whole_number

Integration = Literal["auto", "halton", "mlhs", "sobol", "adaptive", "quadrature"]


@dataclass(frozen=True)
class MixedOptions:
    """With the defaults, nodes are centred on each person and added until the answer stops moving.

    Giving `draws` alone asks for classical simulation on that many Halton draws a person.
    """

    draws: int | None = None
    integration: Integration = "auto"
    seed: int = 0
    starts: int = 1

    def __post_init__(self) -> None:
        if self.integration not in get_args(Integration):
            raise unknown("integration", self.integration, get_args(Integration))
        for name, least in (("draws", 2), ("seed", 0), ("starts", 1)):
            if name != "draws" or self.draws is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least=least))
        require("draws", self.draws or 0)
        require("starts", self.starts)
