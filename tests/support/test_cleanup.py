"""tests/conftest.py, around tests that misbehave in a pytest of their own."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from conftest import ROOT, wait_until

PREAMBLE = """
import signal, subprocess, time
from pathlib import Path
import psutil, pytest

def start_orphan(file):
    subprocess.run(["sh", "-c", f"setsid sleep 600 & echo $! >new; mv new {file}"])
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/conftest.py", ".")

    def launch(tests, timeout=60, under=()):
        Path("test_it.py").write_text(PREAMBLE + tests)
        words = [*under, sys.executable, "-m", "pytest", f"--timeout={timeout}"]
        return subprocess.Popen(words, stdout=subprocess.PIPE, text=True)

    return launch


def has_ended(file):
    try:
        return psutil.Process(int(Path(file).read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_test_that_hangs_beside_a_child_fails_and_so_does_its_teardown(launch):
    tests = """
@pytest.fixture
def stuck():
    yield
    time.sleep(600)

def test_hangs(stuck):
    with subprocess.Popen(["sleep", "600"]):
        time.sleep(600)
"""
    assert "1 failed, 1 error" in launch(tests, timeout=1).communicate()[0]


def test_processes_end_with_their_failed_test_or_else_with_the_run(launch):
    tests = """
@pytest.fixture(scope="session")
def shared():
    process = subprocess.Popen(["sleep", "600"])
    Path("shared").write_text(str(process.pid))
    return process

def test_fails(shared):
    start_orphan("first")
    assert False

def test_sees_it_end(shared):
    try:
        orphan = psutil.Process(int(Path("first").read_text()))
        while orphan.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        pass
    assert shared.poll() is None
    start_orphan("second")
"""
    assert "1 failed, 1 passed" in launch(tests).communicate()[0]
    wait_until(lambda: has_ended("shared") and has_ended("second"))


def test_a_terminated_run_leaves_no_process(launch):
    run = launch("def test_waits():\n    start_orphan('orphan')\n    time.sleep(600)\n")
    wait_until(Path("orphan").exists)
    run.send_signal(signal.SIGTERM)
    run.communicate()
    assert run.returncode == pytest.ExitCode.INTERRUPTED
    wait_until(lambda: has_ended("orphan"))


def test_children_do_not_inherit_ignored_signals(launch):
    tests = """
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_signals(number):
    child = subprocess.Popen(["sleep", "600"])
    child.send_signal(number)
    assert child.wait() == -number
"""
    ignoring = "sh", "-c", "trap '' INT HUP; exec \"$@\"", "sh"
    assert "2 passed" in launch(tests, under=ignoring).communicate()[0]
