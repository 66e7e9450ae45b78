import uuid
from contextlib import closing
from http.client import HTTPConnection

import pytest


def request(method, key, body=None):
    with closing(HTTPConnection("127.0.0.1", 8080, timeout=20)) as connection:
        connection.request(method, f"/keys/{key}", body)
        response = connection.getresponse()
        return response.status, response.read()


@pytest.fixture
def key():
    return uuid.uuid4().hex


def test_stores_any_bytes(key):
    value = bytes(range(256))
    assert request("PUT", key, value)[0] == 201
    assert request("GET", key) == (200, value)


def test_replaces_a_value(key):
    request("PUT", key, b"old")
    assert request("PUT", key, b"new")[0] == 204
    assert request("GET", key) == (200, b"new")


def test_deletes_once(key):
    request("PUT", key, b"")
    assert request("DELETE", key)[0] == 204
    assert request("DELETE", key)[0] == 404
    assert request("GET", key)[0] == 404
