import os
import subprocess
import tarfile

SCRIPT = "/app/backup.sh"


def back_up(folder, source):
    command = ["bash", SCRIPT, source, "out.tar.gz"]
    return subprocess.run(command, cwd=folder, check=False).returncode


def test_script_can_be_started():
    assert os.access(SCRIPT, os.X_OK)


def test_archive_holds_the_right_files(tmp_path):
    kept = {"notes.txt", "tax return.pdf", ".env", "page.tmpl", "src/main.c"}
    for name in kept | {"cache.tmp", "src/build.tmp"}:
        path = tmp_path / "my files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)

    assert back_up(tmp_path, "my files") == 0
    with tarfile.open(tmp_path / "out.tar.gz", "r:gz") as archive:
        names = {os.path.normpath(entry.name) for entry in archive if entry.isfile()}
    assert names == kept


def test_missing_source_is_an_error(tmp_path):
    (tmp_path / "bystander.txt").touch()
    assert back_up(tmp_path, "nowhere") != 0
    assert not (tmp_path / "out.tar.gz").exists()
