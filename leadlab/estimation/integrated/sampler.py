"""The chains, their shared path and the current theta."""

from dataclasses import replace

import numpy as np

from leadlab.arrays import Floats
from leadlab.estimation.integrated.chain import Chain, Tally, averages_at, averages_of
from leadlab.estimation.integrated.model import Model
from leadlab.estimation.integrated.path import build_path
from leadlab.threads import spread

CHAINS = 2


class Sampler:
    def __init__(self, model: Model, theta: Floats, latent: Floats, seed: int) -> None:
        self.model, self.theta = model, theta
        start = np.zeros((model.cells.size, len(theta)), model.problem.x.dtype)  # any path is exact
        self.path = build_path(model, theta, averages_at(model, theta, latent), start, tolerance=0.3)
        self.chains = [Chain(model, latent, rng) for rng in np.random.default_rng(seed).spawn(CHAINS)]
        # Metropolis steps need longer than exact draws to forget where they were.
        self.patience = 1 if all(block.exact for block in model.blocks) else 3
        self.path_sweeps = 0  # how many draws the path was built from
        self.effects_distance = 0.0  # the absorbed effects' last step, in standard errors (root mean square)
        self.all_sweeps = self.moves = 0
        self._restart(burn=6)

    @property
    def tallies(self) -> list[Tally]:
        return [chain.tally for chain in self.chains]

    @property
    def sweeps(self) -> int:
        """Since theta last moved."""
        return sum(tally.sweeps for tally in self.tallies)

    def run(self, sweeps: int, curvatures: int = 0) -> None:
        each = -(-sweeps // CHAINS)
        self.all_sweeps += each * CHAINS
        spread(lambda chain: chain.run(each, min(each, -(-curvatures // CHAINS))), self.chains)

    def move(self, step: Floats, far: bool, hold_effects: bool = False) -> None:
        """Rebuild the path from the draws so far, step theta along it, and start a new tally.

        A path must come from other draws than those that it serves, or the scores would be biased.
        """
        model, sweeps, averages = self.model, self.sweeps, averages_of(self.tallies)
        self.release()
        path = build_path(model, self.theta, averages, self.path.response, tolerance=0.2 if far else 0.05)
        absorbed, shift = model.absorbed, np.clip(path.effects_step, -1.0, 1.0)
        if hold_effects:
            path.response[absorbed], shift[:] = 0.0, 0.0
        if len(shift):
            self.effects_distance = float(np.sqrt(abs(np.mean(shift * averages.gradient[absorbed]))))
        start, growth = path.carrier(step)
        for chain in self.chains:
            chain.latent = start + growth * chain.latent
            chain.latent[absorbed] += shift
        self.path = replace(path, mean=start + growth * path.mean)
        self.path_sweeps, self.theta = sweeps, self.theta + step
        self.moves += 1
        self._restart(burn=2 if far else 6)

    def release(self) -> None:
        """Free the chains' arrays and tallies."""
        for chain in self.chains:
            chain.release()

    def _restart(self, burn: int) -> None:
        spread(lambda chain: chain.restart(self.theta, self.path, burn * self.patience), self.chains)
