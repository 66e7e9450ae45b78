import inspect
import io
import subprocess
import sys
import tarfile
import zipfile

import pytest
from cluster import ROOT

import slotpool
from slotpool import AsyncPool, Environment, SlotpoolError
from slotpool._archives import unpack
from slotpool.results import advantages

URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({}, "set SLOTPOOL_SCHEDULER"),
        ({"url": "head:8000"}, "Give a URL"),
        ({"url": "http://me:secret@head"}, "cannot hold a password"),
        ({"url": URL, "api_key": "secret\n"}, "line break"),
        ({"url": URL, "api_key_file": "/missing"}, "Correct the path"),
    ],
)
def test_bad_settings_are_refused_without_showing_a_secret(options, advice):
    with pytest.raises(SlotpoolError, match=advice) as caught:
        AsyncPool(**options)
    assert "secret" not in str(caught.value)


def test_a_hostile_tar_neither_writes_nor_points_outside_its_folder(tmp_path):
    (tmp_path / "private").write_text("mine")
    entries = [
        ("../up", tarfile.REGTYPE, ""),
        (str(tmp_path / "absolute"), tarfile.REGTYPE, ""),
        ("door", tarfile.SYMTYPE, str(tmp_path)),
        ("door/through", tarfile.REGTYPE, ""),
        ("hard", tarfile.LNKTYPE, "../private"),
        ("later", tarfile.SYMTYPE, "here/../private"),
        ("here", tarfile.SYMTYPE, "."),
        ("device", tarfile.CHRTYPE, ""),
    ]
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, kind, destination in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, destination
            tar.addfile(entry)
    file.seek(0)
    unpack(file, tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "private"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["door", "here"]
    assert not (tmp_path / "out/door").is_symlink()


def test_a_null_reward_counts_in_neither_the_mean_nor_the_deviation():
    assert advantages([1, None, 0], scale=False) == [0.5, None, -0.5]
    assert advantages([1, None, 0])[0] == pytest.approx(0.5**0.5, abs=1e-5)
    assert advantages([None, 1]) == [None, 0]


def test_a_lease_asks_for_the_networks_and_the_architecture_that_it_needs():
    environment = Environment({"kind": "pull", "reference": "a", "platform": "linux/aarch64"})
    planned = environment.with_options({"network": ["example.com"], "later_networks": [[]]})
    assert planned.requirements() == {
        "networks": ["allowlist", "no-network"],
        "architecture": "arm64",
    }


@pytest.mark.parametrize("name", [name for name in slotpool.__all__ if name.startswith("Async")])
def test_a_blocking_class_offers_all_that_its_async_one_does(name):
    def methods(kind):
        members = inspect.getmembers(kind, inspect.isfunction)
        return {key: list(inspect.signature(f).parameters) for key, f in members if key[0] != "_"}

    assert methods(getattr(slotpool, name[5:])) == methods(getattr(slotpool, name))


def test_the_package_builds_with_its_types(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT / "clients/python", check=True, capture_output=True)
    [wheel] = tmp_path.iterdir()
    names = zipfile.ZipFile(wheel).namelist()
    assert {"slotpool/py.typed", "slotpool/harbor/environment.py"} <= set(names)


def test_a_lease_names_its_sandbox_unless_that_has_variables():
    plain = Environment.of("image").with_options({"workdir": "/work"})
    assert plain.expectation()["sandbox"]["workdir"] == "/work"
    assert "sandbox" not in plain.with_options({"env": {"KEY": "hush"}}).expectation()
