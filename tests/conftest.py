"""Keeps every Python test from hanging, and from leaving processes behind.

pytest-timeout has the time limit. A process that the tests started is known by a variable in its
environment, so it is found even if its parent has died or it has a session of its own.
"""

import contextlib
import os
import signal
import uuid

import psutil
import pytest

MARK = "STARTED_BY_PYTEST"
# It grows, so that a run also knows the processes of its xdist workers.
os.environ[MARK] = os.environ.get(MARK, "") + uuid.uuid4().hex

PYTEST_PID = os.getpid()  # A forked child has the same handlers.
TIMEOUT_SETTINGS = pytest.StashKey()
EARLIER_PIDS = pytest.StashKey()
FAILED = pytest.StashKey()


def kill_our_processes(spared=()):
    for pid in set(psutil.pids()) - {os.getpid(), *spared}:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            is_child = process.ppid() == os.getpid()
            if is_child or process.environ().get(MARK, "").startswith(os.environ[MARK]):
                process.kill()


def pytest_configure():
    # A shell's `&` ignores SIGINT and SIGQUIT, and nohup SIGHUP. Children would inherit that,
    # whereas they do not inherit a handler.
    stop_signals = signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
    for number in stop_signals:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
        else:
            signal.signal(number, interrupt)


def interrupt(*_):
    """Ends the run. The teardown must then find no process to wait for."""
    if os.getpid() == PYTEST_PID:
        kill_our_processes()
    raise KeyboardInterrupt


def pytest_unconfigure():
    kill_our_processes()


@pytest.hookimpl(hookwrapper=True)
def pytest_timeout_set_timer(item, settings):
    item.stash[TIMEOUT_SETTINGS] = settings
    item.stash.setdefault(EARLIER_PIDS, psutil.pids())
    yield
    fail = signal.getsignal(signal.SIGALRM)

    def kill_and_fail(*arguments):
        # Otherwise the way out of a `with Popen(...)` would wait for ever.
        kill_our_processes(spared=item.stash[EARLIER_PIDS])
        fail(*arguments)

    if callable(fail):
        signal.signal(signal.SIGALRM, kill_and_fail)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item):
    # What the fixtures have started is theirs to stop.
    item.stash[EARLIER_PIDS] = psutil.pids()


@pytest.hookimpl(hookwrapper=True)
def pytest_exception_interact(node):
    yield
    node.stash[FAILED] = True
    # A failure has stopped the timer, but the teardown needs one too.
    if settings := node.stash.get(TIMEOUT_SETTINGS, None):
        node.config.hook.pytest_timeout_set_timer(item=node, settings=settings)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item):
    yield
    if FAILED in item.stash and EARLIER_PIDS in item.stash:
        kill_our_processes(spared=item.stash[EARLIER_PIDS])
