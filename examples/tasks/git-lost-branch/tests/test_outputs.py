import subprocess


def git(*args):
    command = ["git", "-C", "/app/shop", *args]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_branch_is_back():
    subjects = git("log", "--format=%s", "discounts")
    assert subjects == ["Cap discounts", "Add coupons", "Add the settings"]


def test_main_holds_both_histories():
    git("merge-base", "--is-ancestor", "discounts", "main")
    assert "Raise the tax" in git("log", "--format=%s", "main")


def test_conflict_keeps_both_changes():
    settings = sorted(line for line in git("show", "main:shop.conf") if line)
    assert settings == [
        "currency = EUR",
        "max_discount_percent = 30",
        "tax_percent = 21",
    ]
    assert git("show", "main:coupons.csv") == ["WELCOME,10", "SPRING,25"]


def test_main_is_checked_out_and_clean():
    assert git("status", "--porcelain", "--branch") == ["## main"]
