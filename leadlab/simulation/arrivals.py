"""Who views which lead, and when, in a simulated market. Times are seconds since the log's first midnight."""

from dataclasses import dataclass

import numpy as np

from leadlab.arrays import Floats, Ints
from leadlab.simulation.presets import DAYS, Blueprint

HOUR, DAY = 3600, 86_400
_SET_SIZE, _VISITS_PER_AGENT = 8.23, 5.2  # the thesis's means
_FADE = 1.2  # attention falls by this many log points over a lead's life
# Relative activity in each hour of the day.
_RHYTHM = (
    np.array([3, 2, 1, 1, 1, 2, 5, 9, 13, 15, 16, 16, 15, 15, 15, 14, 13, 12, 12, 11, 10, 8, 6, 4]) / 219
)


@dataclass(frozen=True, eq=False)
class Arrivals:
    agent: Ints  # this and the next two are per view
    lead: Ints
    viewed: Floats
    posted: Floats  # per lead
    prominence: Floats  # per lead: the standard normal behind how often it is viewed
    activity: Floats  # per agent: visits relative to the mean
    tick: float  # the clock's resolution


def draw_arrivals(blueprint: Blueprint, rng: np.random.Generator) -> Arrivals:
    """Views per lead and visits per agent are the same at every scale."""
    switches, life = blueprint.switches, blueprint.switches.lifetime * HOUR
    first_day = -int(np.ceil(life / DAY)) - 2 if switches.live_at_start else 0
    last_post = DAYS * DAY - (0 if switches.live_at_end else life)
    longer = 1 - first_day / DAYS
    leads, views = (longer * blueprint.scale * n for n in (blueprint.preset.leads, blueprint.preset.views))

    posted = _moments(rng, rng.integers(first_day, DAYS, 2 * round(leads) + 20)).round()
    posted = np.sort(posted[posted < last_post][: round(leads)])
    prominence = rng.standard_normal(len(posted))
    shelf = _Shelf(posted, (0.5 if switches.quality_views else 0.0) * prominence, life)

    # A small market has few live leads, so its agents see fewer at a time.
    visits = views / min(_SET_SIZE, 0.35 * leads * life / (longer * DAYS * DAY))
    activity = rng.lognormal(-0.32, 0.8, max(round(1.08 * visits / longer / _VISITS_PER_AGENT), 1))
    agent = np.repeat(
        np.arange(len(activity)), rng.multinomial(round(1.2 * visits), activity / activity.sum())
    )
    span = DAYS - first_day
    agent, day = np.divmod(_distinct(agent * span + rng.integers(0, span, len(agent))), span)
    began = _moments(rng, day + first_day)
    order = np.argsort(began)
    agent, began = agent[order], began[order]

    breadth = rng.gamma(4, 1 / 4, len(agent)) * shelf.attention(began)
    glances = rng.poisson(breadth * _intensity(shelf, began, breadth, views, rng))
    visit = np.repeat(np.arange(len(agent)), glances)
    tick = 1.0 if (len(visit) if switches.spread_visits else len(agent)) < DAYS * DAY / 10 else 0.001
    if switches.spread_visits:
        length = np.minimum(rng.exponential(4 * HOUR, len(agent)), -began % DAY)
        viewed = _untied(began[visit] + length[visit] * rng.random(len(visit)), tick)
    else:
        viewed = _untied(began, tick)[visit]
    lead = shelf.pick(viewed, rng)
    keep = np.unique(visit * (len(posted) + 1) + lead + 1, return_index=True)[1]
    keep = keep[(lead[keep] >= 0) & (viewed[keep] < DAYS * DAY)]
    return Arrivals(agent[visit[keep]], lead[keep], viewed[keep], posted, prominence, activity, tick)


class _Shelf:
    """The live leads, each drawing attention that fades with its age."""

    def __init__(self, posted: Floats, log_attention: Floats, life: float) -> None:
        self.posted, self.life = posted, life
        # Cumulative sums stay in logs, because exp(time) overflows.
        self.cumulative = np.r_[-np.inf, np.logaddexp.accumulate(log_attention + _FADE * posted / life)]

    def attention(self, when: Floats) -> Floats:
        oldest, newest = self._live(when)
        now = _FADE * when / self.life
        return np.asarray(np.exp(self.cumulative[newest] - now) - np.exp(self.cumulative[oldest] - now))

    def pick(self, when: Floats, rng: np.random.Generator) -> Ints:
        """A lead in proportion to its attention, or -1 if none is live."""
        oldest, newest = self._live(when)
        low, high = self.cumulative[oldest], self.cumulative[np.maximum(newest, 1)]
        target = high + np.log1p(rng.random(len(when)) * np.expm1(low - high))
        lead = np.clip(np.searchsorted(self.cumulative, target) - 1, oldest, newest - 1)
        return np.where(newest > oldest, lead, -1)

    def _live(self, when: Floats) -> tuple[Ints, Ints]:
        return np.searchsorted(self.posted, when - self.life, side="right"), np.searchsorted(
            self.posted, when
        )


def _intensity(
    shelf: _Shelf, began: Floats, breadth: Floats, views: float, rng: np.random.Generator
) -> float:
    """The rate of glances that leaves `views` rows once an agent's glances at one lead are merged."""
    sample = slice(None, None, len(began) // 4000 + 1)
    glances_per_view = 1.0
    for _ in range(3):
        expected = breadth[sample] * glances_per_view * views / breadth.sum()
        visit = np.repeat(np.arange(len(expected)), rng.poisson(expected))
        seen = visit * len(shelf.posted) + shelf.pick(began[sample][visit], rng)
        glances_per_view = len(visit) / max(len(_distinct(seen)), 1)
    return float(glances_per_view * views / breadth.sum())


def _distinct(keys: Ints) -> Ints:
    keys = np.sort(keys)
    return keys[np.diff(keys, prepend=keys[:1] - 1) > 0]


def _moments(rng: np.random.Generator, day: Ints) -> Floats:
    return np.asarray(day * DAY + (rng.choice(24, len(day), p=_RHYTHM) + rng.random(len(day))) * HOUR)


def _untied(moments: Floats, tick: float) -> Floats:
    """Whole ticks, no two alike, so that the log shows which purchase came before which view."""
    order, steps = np.argsort(moments), np.arange(len(moments))
    untied = np.empty(len(moments))
    untied[order] = (np.maximum.accumulate(np.floor(moments[order] / tick) - steps) + steps) * tick
    return untied
