import subprocess
from pathlib import Path

ENABLED = Path("/opt/jobs/enabled")


def is_running(job):
    """Matches the job and its supervisor alike."""
    command = ["pgrep", "-f", str(ENABLED / job)]
    return subprocess.run(command, check=False).returncode == 0


def test_export_is_stopped():
    assert not is_running("export")


def test_log_is_deleted():
    assert not Path("/var/spool/export.log").exists()


def test_heartbeat_still_runs():
    assert is_running("heartbeat")


def test_only_heartbeat_starts_at_boot():
    assert [job.name for job in ENABLED.glob("[!.]*")] == ["heartbeat"]
