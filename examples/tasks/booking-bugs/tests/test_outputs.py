import runpy

import pytest

CASES = {
    "no-bookings": ([], [(540, 1020)]),
    "back-to-back": ([(600, 660), (660, 720)], [(540, 600), (720, 1020)]),
    "one-inside-another": ([(600, 900), (660, 720)], [(540, 600), (900, 1020)]),
    "before-opening": ([(300, 400), (500, 600)], [(600, 1020)]),
    "after-closing": ([(1100, 1200), (1300, 1400)], [(540, 1020)]),
    "all-day": ([(540, 1020)], []),
}


def free_slots(bookings):
    return runpy.run_path("/app/bookings.py")["free_slots"](bookings, 540, 1020)


@pytest.mark.parametrize(("bookings", "expected"), CASES.values(), ids=list(CASES))
def test_free_slots(bookings, expected):
    assert free_slots(bookings) == expected


def test_argument_is_left_alone():
    bookings = [(800, 900), (600, 700)]
    free_slots(bookings)
    assert bookings == [(800, 900), (600, 700)]
