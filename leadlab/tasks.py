"""Independent tasks, run here one after another or on a Dask cluster. Both run the same function."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from leadlab.errors import InputError, LeadlabError
from leadlab.progress import step

Item = TypeVar("Item")
Result = TypeVar("Result")

Client = Any  # a `distributed.Client`, which is an optional dependency


def map_tasks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    client: Client | None = None,
    *,
    description: str = "Working",
) -> list[Result]:
    """`function` on each item, in order. Bind what the tasks share with `functools.partial`.

    A task may run twice if its worker dies, so its result must depend on its arguments alone.
    """
    results = dict(finished_tasks(function, items, client, description=description))
    return [results[position] for position in range(len(results))]


def finished_tasks(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    client: Client | None = None,
    *,
    description: str = "Working",
) -> Iterator[tuple[int, Result]]:
    """Each item's position and result as soon as it is ready, for callers that keep finished work."""
    items = list(items)
    finished = enumerate(map(function, items)) if client is None else _on_cluster(function, items, client)
    with step(description, len(items)) as advance:
        for each in finished:
            advance()
            yield each


def _on_cluster(
    function: Callable[[Item], Result], items: list[Item], client: Client
) -> Iterator[tuple[int, Result]]:
    from dask.delayed import delayed
    from distributed import KilledWorker, as_completed

    # The function is one node of the graph, so it travels once and survives the loss of a worker.
    batch = uuid.uuid4().hex
    shared = delayed(_Sealed(function), name=f"leadlab-shared-{batch}", traverse=False)
    call = delayed(_call, name=f"leadlab-call-{batch}")
    tasks = [
        call(shared, _Sealed(item), dask_key_name=(f"leadlab-{batch}", n)) for n, item in enumerate(items)
    ]
    futures = client.compute(tasks, optimize_graph=False)
    position = {future.key: n for n, future in enumerate(futures)}
    try:
        for future in as_completed(futures, loop=client.loop):
            yield position[future.key], future.result()
    except KilledWorker as error:
        raise LeadlabError(
            f"A task killed every worker that tried it. Give workers more memory. {error}"
        ) from error
    finally:
        client.cancel(futures)


class _Sealed:
    """Keeps Dask from searching a value for keys, or rebuilding its dataclasses."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _call(function: _Sealed, item: _Sealed) -> Any:
    return function.value(item.value)


@contextmanager
def connected(scheduler: str | None) -> Iterator[Client | None]:
    """A client of the scheduler at that address, or None without one."""
    if scheduler is None:
        yield None
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError("A scheduler needs Dask. Install leadlab with its `cluster` extra.") from error
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler}: {error}. Check the address.") from error
    with client:
        yield client
