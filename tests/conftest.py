import _thread
import shutil
import signal
import threading

import pytest
from hypothesis import Phase, settings

from tests.support import ROOT

# The examples are seeds, which shrinking would not make any simpler.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, phases=[Phase.generate])
settings.load_profile("seeded")


@pytest.fixture
def beside_the_examples(tmp_path, monkeypatch):
    """Work in an empty folder with a copy of examples/. Windows would not let every user make a link."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def interrupt():
    """interrupt(seconds) presses Ctrl-C after a while, even in a background job, which starts with it ignored."""
    before, timers = signal.signal(signal.SIGINT, signal.default_int_handler), []

    def start(seconds):
        timers.append(timer := threading.Timer(seconds, _thread.interrupt_main))
        timer.start()

    yield start
    for timer in timers:
        timer.cancel()
    signal.signal(signal.SIGINT, before)
