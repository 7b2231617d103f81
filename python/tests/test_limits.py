import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import tensorkiln


@pytest.fixture
def greedy(root):
    return root / "tests" / "graphs" / "greedy.pbtxt"


@contextmanager
def signal_soon(handler):
    if sys.platform == "win32":
        pytest.skip("there is no SIGALRM here")
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_timeout_ends_an_endless_loop(greedy):
    model = tensorkiln.load(greedy, timeout=0.05)
    with pytest.raises(TimeoutError, match="timeout of 50ms"):
        model.run(["total"], {"step": 0})


def test_too_much_memory_is_refused(greedy):
    model = tensorkiln.load(greedy, max_memory=1e6)
    with pytest.raises(MemoryError, match="memory is limited"):
        model.run(["ramp"], {"size": 10**9})
    assert model.run(["ramp"], {"size": 3})[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("limit", [{"timeout": -1}, {"max_memory": -1}, {"max_memory": float("nan")}])
def test_a_limit_that_means_nothing_is_refused(greedy, limit):
    with pytest.raises(tensorkiln.InvalidArgumentError):
        tensorkiln.load(greedy, **limit)


@pytest.mark.parametrize(
    "endless",
    [
        lambda model: model.run(["total"], {"step": 0}),
        lambda model: model.run_on_device(["total"], {"step": 0}),
        lambda model: model.run(["received"]),
        lambda model: model.channel("wire").recv(),
        lambda model: [model.channel("wire").send(0) for _ in range(100)],
    ],
)
def test_ctrl_c_ends_a_call_and_leaves_the_model_usable(greedy, endless):
    model = tensorkiln.load(greedy, timeout=30)
    with pytest.raises(KeyboardInterrupt) as raised, signal_soon(signal.default_int_handler):
        endless(model)
    assert raised.value.__context__ is None  # Otherwise the signal waited for a timeout.
    assert model.run(["total"], {"step": 1}) == [3]


FIRST_CALL = """
import signal, sys, tensorkiln
model = tensorkiln.load(sys.argv[1])
assert "numpy" not in sys.modules

def disturb(event, arguments):
    if event == "import" and arguments[0] == "numpy.linalg":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[2] == "interrupted":
    sys.addaudithook(disturb)
else:
    sys.modules["numpy"] = None
try:
    model.run(*eval(sys.argv[3]))
except (KeyboardInterrupt, ImportError) as error:
    print(type(error).__name__)
if sys.argv[2] == "missing":
    del sys.modules["numpy"]
print(model.run(["total"], {"step": 1})[0])
"""


@pytest.mark.parametrize("call", ['["total"], {"step": 1}', '[["one"]]'])
@pytest.mark.parametrize(("fate", "raised"), [("interrupted", "KeyboardInterrupt"), ("missing", "ModuleNotFoundError")])
def test_what_stops_the_import_of_numpy_is_raised_as_itself(greedy, call, fate, raised):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", FIRST_CALL, greedy, fate, call]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (ended.stdout.split(), ended.stderr) == ([raised, "3"], "")


def test_a_handler_that_returns_lets_the_call_go_on(greedy):
    model, seen = tensorkiln.load(greedy, timeout=0.4), []
    with pytest.raises(TimeoutError), signal_soon(lambda *_: seen.append("signal")):
        model.run(["total"], {"step": 0})
    assert seen == ["signal"]


def test_a_handler_cannot_use_a_model_during_a_call(greedy):
    model = tensorkiln.load(greedy, timeout=30)
    with pytest.raises(ValueError, match="signal handler"), signal_soon(lambda *_: model.run(["one"])):
        model.run(["total"], {"step": 0})
