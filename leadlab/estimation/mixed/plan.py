"""Which rule a fit integrates with, and which finer one checks it."""

from dataclasses import dataclass, replace

from leadlab.errors import InputError
from leadlab.estimation.mixed import rules
from leadlab.estimation.mixed.likelihood import Likelihood
from leadlab.estimation.mixed.options import MixedOptions
from leadlab.estimation.mixed.persons import Persons

_CLASSICAL_DRAWS, _ADAPTIVE_DRAWS = 1000, 512
_MOST_DOUBLINGS = {"quadrature": 5, "adaptive": 3}
_LABELS = {
    "halton": "simulated maximum likelihood, {:,} Halton draws",
    "mlhs": "simulated maximum likelihood, {:,} MLHS draws",
    "sobol": "simulated maximum likelihood, {:,} Sobol draws",
    "adaptive": "simulated maximum likelihood, {:,} adaptive Halton draws",
    "quadrature": "maximum likelihood, adaptive quadrature on {:,} nodes",
}


@dataclass(frozen=True, eq=False)
class Plan:
    persons: Persons
    kind: str
    size: int
    doublings: int  # how often the rule may be refined
    seed: int

    @classmethod
    def of(cls, persons: Persons, options: MixedOptions) -> "Plan":
        kind, dim = options.integration, len(persons.random)
        if kind == "auto" and options.draws and persons.tastes.block.columns:
            kind = "halton"
        elif kind == "auto":  # so a lone intercept is integrated exactly, whatever `draws` says
            kind, options = "quadrature" if dim <= 2 else "adaptive", replace(options, draws=None)
        if kind == "quadrature" and dim not in rules.QUADRATURE_NODES:
            raise InputError(
                f"Quadrature serves at most {max(rules.QUADRATURE_NODES)} random coefficients, and there "
                f"are {dim}. Use integration='adaptive'."
            )
        usual = {"quadrature": rules.QUADRATURE_NODES.get(dim, 0), "adaptive": _ADAPTIVE_DRAWS}
        doublings = 0 if options.draws else _MOST_DOUBLINGS.get(kind, 0)
        return cls(persons, kind, options.draws or usual.get(kind, _CLASSICAL_DRAWS), doublings, options.seed)

    @property
    def centred(self) -> bool:
        return self.kind in _MOST_DOUBLINGS

    @property
    def label(self) -> str:
        return _LABELS[self.kind].format(self.size)

    def likelihood(self, size: int, skipped: int = 0) -> Likelihood:
        dim = len(self.persons.random)
        rule: rules.Rule
        if self.kind == "quadrature":
            rule = rules.quadrature(dim, size)
        elif self.kind in ("halton", "adaptive"):
            rule = rules.halton(dim, size, skipped)
        else:
            rule = rules.rotated(self.kind, dim, size, self.persons.size, self.seed)
        return Likelihood(self.persons, rule, self.centred, matched=self.doublings > 0)

    def finer(self) -> Likelihood:
        """Twice the nodes, centred. Classical draws in one or two dimensions are checked by quadrature."""
        dim = len(self.persons.random)
        if self.centred:
            # Its moments place the next rule's draws. Were those the same draws, they would be biased.
            return self.likelihood(2 * self.size, skipped=self.persons.size)
        if dim <= 2:
            return replace(self, kind="quadrature").likelihood(
                128 if dim == 1 else max(512 if self.persons.informative else 256, self.size)
            )
        return replace(self, kind="adaptive").likelihood(2 * self.size)

    def settled(self, shift: float, change: float) -> bool:
        if self.kind == "adaptive":
            return shift < 0.1
        return max(shift, abs(change) / 2) < (1e-3 if len(self.persons.random) == 1 else 0.02)
