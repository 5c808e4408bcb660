import threading
import weakref

import numpy as np
import pytest

from leadlab.threads import by_rows, spread


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setenv("LEADLAB_THREADS", "2")


def test_nested_work_finishes_in_order():
    assert spread(lambda i: spread(lambda j: 10 * i + j, range(3)), range(3)) == [
        [0, 1, 2],
        [10, 11, 12],
        [20, 21, 22],
    ]
    assert by_rows(lambda rows: (rows.start, rows.stop), 5, 2) == [(0, 2), (2, 4), (4, 5)]


def test_the_first_piece_that_fails_raises_even_if_it_fails_last():
    second_failed = threading.Event()

    def fail(piece):
        if piece == 0:
            assert second_failed.wait(30)
        second_failed.set()
        raise IndexError(f"piece {piece}")

    with pytest.raises(IndexError, match="piece 0"):
        spread(fail, range(5))


def test_a_helper_that_never_started_keeps_no_data_alive():
    both_inside = threading.Barrier(2, timeout=30)

    def freed(_):
        both_inside.wait()
        data = np.ones(3)
        alive = weakref.ref(data)
        spread(data.__getitem__, range(3))
        del data
        gone = alive() is None
        both_inside.wait()
        return gone

    assert spread(freed, range(2)) == [True, True]
