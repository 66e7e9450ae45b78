import sqlite3
from contextlib import closing

import pytest


@pytest.fixture
def database():
    """Nothing is committed, so no test changes the file."""
    with closing(sqlite3.connect("/app/shop.db")) as connection:
        yield connection


def test_customers_are_merged(database):
    rows = database.execute("SELECT id, email FROM customers ORDER BY id").fetchall()
    assert rows == [
        (1, "sales@example.com"),
        (2, "depot@example.com"),
        (4, "lab@example.org"),
        (7, "lab@example.com"),
    ]


def test_orders_follow_their_customers(database):
    rows = database.execute("SELECT cents, customer_id FROM orders").fetchall()
    assert dict(rows) == {1200: 1, 450: 1, 9900: 2, 300: 4, 75: 1, 2100: 7, 640: 4}


def test_only_duplicates_are_refused(database):
    insert = "INSERT INTO customers (email) VALUES (?)"
    database.execute(insert, ["new@example.com"])
    with pytest.raises(sqlite3.IntegrityError):
        database.execute(insert, ["DEPOT@example.com"])
