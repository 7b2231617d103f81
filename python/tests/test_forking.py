"""Forking while other threads are in calls. Each case has a process of its own, whose threads need never end."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")

PRELUDE = """
import itertools, os, signal, sys, threading, time, traceback
import tensorkiln

def in_background(work):
    threading.Thread(target=work, daemon=True).start()

def repeat(work):
    def for_ever():
        for number in itertools.count():
            work(number)

    in_background(for_ever)

def in_child(work):
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)  # Ends a child that hangs.
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0, "the child failed or hung"

def expect(actual, expected):
    assert actual == expected, actual
"""


@pytest.fixture
def run(root):
    def run(script):
        command = [sys.executable, "-W", "ignore", "-c", f"{PRELUDE}{textwrap.dedent(script)}\nos._exit(0)"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        ended = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, check=False)
        assert (ended.returncode, ended.stderr) == (0, "")

    return run


def test_while_others_compile_and_load(run):
    run("""
        import numpy as np
        load = lambda: tensorkiln.load("examples/digits/model", threads=2).signatures["serving_default"]
        classify, images = load(), np.load("examples/digits/images.npy")
        digits = classify(images=images)["digit"].tolist()
        batch = lambda size: np.tile(images, (size, 1, 1))
        repeat(lambda number: classify(images=batch(1 + number % 100)))
        repeat(lambda _: load()(images=images))
        for size in range(101, 107):
            time.sleep(0.02)
            answer = lambda signature: signature(images=batch(size))["digit"].tolist()
            in_child(lambda: expect([answer(classify), answer(load())], [digits * size] * 2))
    """)


def test_while_others_write_a_variable(run):
    run("""
        increment = tensorkiln.load("tests/fixtures/tf2").signatures["increment"]
        for _ in range(2):
            repeat(lambda _: increment(by=1))
        for _ in range(30):
            in_child(lambda: expect(-increment(by=0)["count"] + increment(by=5)["count"], 5))
        before = increment(by=0)["count"]
        while increment(by=0)["count"] == before:  # The parent's threads go on.
            time.sleep(0.01)
    """)


def test_while_endless_calls_hold_no_lock(run):
    run("""
        model = tensorkiln.load("tests/graphs/greedy.pbtxt", channel_timeout=600)
        model.run(["total"], {"step": 1})
        in_background(lambda: model.run(["total"], {"step": 0}))
        in_background(lambda: model.run(["received"]))
        in_background(model.channel("wire").recv)
        time.sleep(0.2)

        def use():
            model.channel("wire").send(7)
            expect(model.run(["total", "received"], {"step": 2}), [4, 7])

        in_child(use)
    """)


def test_while_numpy_is_first_imported(run):
    run("""
        model, has_begun = tensorkiln.load("tests/graphs/greedy.pbtxt"), threading.Event()
        sys.addaudithook(lambda event, what: event == "import" and what[0] == "numpy.linalg" and has_begun.set())
        in_background(lambda: model.run(["total"], {"step": 1}))
        assert has_begun.wait(60)
        in_child(lambda: expect(model.run(["total"], {"step": 2}), [4]))
    """)


def test_a_model_that_stays_locked_is_refused_in_the_child_alone(run):
    run("""
        locked, other = (tensorkiln.load("tests/graphs/locking.pbtxt") for _ in range(2))

        def count(model, step):
            model.run(targets=["reset"])
            model.run(feeds={"step": step}, targets=["count"])
            return model.run(["read"])

        def use():
            expect(count(other, 2), [4])
            expect(count(tensorkiln.load("tests/graphs/locking.pbtxt"), 2), [4])
            try:
                locked.run(["read"])
            except tensorkiln.UnsupportedError as error:
                assert "was forked while" in str(error)
            else:
                raise AssertionError("it was not refused")

        count(locked, 1)
        in_background(lambda: count(locked, 0))
        time.sleep(0.5)
        in_child(use)
        expect(count(other, 1), [3])
    """)


def test_a_call_goes_on_in_the_child_of_its_signal_handler(run):
    run("""
        model, children = tensorkiln.load("tests/graphs/greedy.pbtxt"), []
        model.run(["total"], {"step": 1})

        def handler(*_):
            children.append(os.fork())
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            model.run(["total"], {"step": 0})
        except KeyboardInterrupt:
            expect(model.run(["total"], {"step": 2}), [4])
        assert children == [0] or os.waitpid(children[0], 0)[1] == 0
    """)
