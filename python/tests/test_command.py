import contextlib
import os
import signal
import subprocess
import sys

import pytest

COMMAND = [sys.executable, "-m", "tensorkiln"]

needs_unix = pytest.mark.skipif(sys.platform == "win32", reason="it uses Unix's signals or terminals")


def run(*arguments):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def test_the_exit_status_and_streams_are_those_of_the_command(fixtures):
    assert run("run", fixtures / "tf2", "--input", "x=[[1, 2, 3]]") == (0, "y: f32[1, 2]\n  [22.5, 27.5]\n", "")
    status, output, errors = run("run", fixtures / "absent")
    assert (status, output) == (1, "") and errors.startswith("error: cannot read")
    status, output, errors = run("run")
    assert (status, output) == (2, "") and "Usage: tensorkiln run" in errors


@needs_unix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_endless_call_with_no_traceback(root, number):
    endless = ["run", root / "tests/graphs/greedy.pbtxt", "--fetch", "total", "--input", "step=0", "--timeout", "60"]
    with subprocess.Popen(
        [*COMMAND, *endless, "-v"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # A shell's background jobs ignore Ctrl-C.
    ) as child:
        assert "lowering" in child.stderr.readline()
        child.send_signal(number)
        rest = child.stderr.read()
    assert child.returncode == -number and "Traceback" not in rest and "timeout" not in rest


@needs_unix
def test_a_terminal_shows_progress_and_is_left_clean(fixtures):
    ours, theirs = os.openpty()
    bench = [*COMMAND, "bench", fixtures / "tf2", "--seconds", "0.3"]
    with subprocess.Popen(bench, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as child:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # Linux's way of saying that the other end has closed.
            while chunk := os.read(ours, 4096):
                shown += chunk
        assert child.stdout.read().startswith(b"inputs")
    os.close(ours)
    assert b"loading" in shown and b"timing [" in shown and shown.endswith(b"\x1b[2K")
