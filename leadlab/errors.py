"""Errors whose message gives the place, the number and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class LeadlabError(Exception):
    """Anything that leadlab refuses or cannot finish. The command line prints it without a traceback."""


class InputError(LeadlabError, ValueError):
    """Data or a setting that cannot be used as given."""


class LimitError(InputError):
    """Input past a stated limit."""


class IdentificationError(InputError):
    """A model that these data cannot estimate."""


class ConvergenceError(LeadlabError, RuntimeError):
    """A solver that missed its tolerance."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """The error for a mistyped name, with the nearest valid one."""
    names = [str(each) for each in valid]
    nearest = get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {shown}.")
