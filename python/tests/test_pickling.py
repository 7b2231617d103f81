import copy
import inspect
import multiprocessing
import pickle
import shutil

import numpy as np
import pytest

import tensorkiln

X, Y = [[1, 2, 3]], [[22.5, 27.5]]


def test_a_pickle_holds_every_argument_and_no_weights(root):
    pickled = pickle.dumps(tensorkiln.load(root / "examples" / "digits" / "model", threads=1, timeout=5))
    assert len(pickled) < 1000
    arguments = pickle.loads(pickled)._load_again.keywords
    assert arguments.keys() == inspect.signature(tensorkiln.load).parameters.keys()
    assert (arguments["threads"], arguments["timeout"]) == (1, 5)


def test_a_pickle_keeps_the_tags_and_works_from_another_folder(fixtures, monkeypatch, tmp_path):
    monkeypatch.chdir(fixtures)
    model = tensorkiln.load("tf1", tags=["serve", "gpu"])
    monkeypatch.chdir(tmp_path)
    assert list(pickle.loads(pickle.dumps(model)).signatures) == ["product"]


def test_a_pickle_stays_with_the_version_that_was_loaded(fixtures, tmp_path):
    shutil.copytree(fixtures / "tf2", tmp_path / "1")
    model = tensorkiln.load(tmp_path)
    shutil.copytree(fixtures / "vocabulary", tmp_path / "2")
    assert list(pickle.loads(pickle.dumps(model)).signatures) == list(model.signatures)
    shutil.rmtree(tmp_path / "1")
    with pytest.raises(tensorkiln.FileError):
        pickle.loads(pickle.dumps(model))


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [copied, copy.deepcopy])
def test_a_copy_carries_on_by_itself_from_the_trained_variables(model, duplicate):
    increment = model.signatures["increment"]
    assert increment(by=5)["count"] == 15
    assert duplicate(increment)(by=1)["count"] == 16
    assert duplicate(duplicate(model)).signatures["increment"](by=2)["count"] == 17
    assert increment(by=0)["count"] == 15


def test_what_is_pickled_together_shares_its_variables(model):
    model_copy, increment = copied((model, model.signatures["increment"]))
    increment(by=5)
    assert model_copy.signatures["increment"](by=0)["count"] == 15


def test_answering_adds_nothing_to_a_pickle(root, fixtures):
    for path, inputs in [
        (root / "examples/digits/model", {"images": np.load(root / "examples/digits/images.npy")}),
        (fixtures / "vocabulary", {"words": ["kiln"]}),
    ]:
        signature = next(iter(tensorkiln.load(path).signatures.values()))
        before, outputs = pickle.dumps(signature), signature(**inputs)
        assert pickle.dumps(signature) == before and len(before) < 1000
        np.testing.assert_equal(pickle.loads(before)(**inputs), outputs)


def test_a_copy_has_the_tables_as_they_were(root):
    model = tensorkiln.load(root / "tests/released/tables")
    model.signatures["insert"](ids=[100, 101])
    model.signatures["remove"](ids=[0, 101])
    for found in copied(copied(model)).signatures["find"](ids=[0, 1, 100, 101]).values():
        assert found.tolist() == [[-1, -1], [1, 2], [100, 200], [-1, -1]]


def test_a_copy_has_state_that_only_calls_created(root):
    model = tensorkiln.load(root / "tests/graphs/stateful.pbtxt")
    model.run(feeds={"x": [1.5, 2]}, targets=["assign", "fill"])
    model.run(["seeded", "unseeded", "called"])
    first, second = copied(model), copied(copied(model))
    fetches = ["read", "found", "seeded", "called"]
    expected = model.run(fetches)
    np.testing.assert_equal(expected[:2], [[1.5, 2], [2]])
    np.testing.assert_equal([first.run(fetches), second.run(fetches)], [expected] * 2)
    assert first.run(["unseeded"])[0].tolist() != second.run(["unseeded"])[0].tolist()

    model.run(targets=["destroy"])
    with pytest.raises(tensorkiln.InvalidArgumentError, match="not initialised"):
        copied(model).run(["read"])


def test_a_pickle_outlasts_a_checkpoint_of_what_it_carries(fixtures, tmp_path):
    model = tensorkiln.load(shutil.copytree(fixtures / "tf2", tmp_path / "model"))
    untrained = pickle.dumps(model)
    model.signatures["increment"](by=5)
    trained = pickle.dumps(model)
    model.signatures["increment"](by=5)
    model.save_checkpoint(tmp_path / "model/variables/variables")
    assert pickle.loads(trained).signatures["increment"](by=0)["count"] == 15
    assert copied(model).signatures["increment"](by=0)["count"] == 20
    with pytest.raises(tensorkiln.FileError, match="other weights"):
        pickle.loads(untrained)


def test_a_pickle_refuses_another_vocabulary_or_graph(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "vocabulary", tmp_path / "model")
    pickled = pickle.dumps(tensorkiln.load(folder))
    [words] = (folder / "assets").iterdir()
    words.write_text("\n".join(reversed(words.read_text().split())))
    with pytest.raises(tensorkiln.FileError, match="other weights or tables"):
        pickle.loads(pickled)
    shutil.copytree(fixtures / "tf2", folder, dirs_exist_ok=True)
    with pytest.raises(tensorkiln.FileError, match="another graph"):
        pickle.loads(pickled)


def test_a_pickle_of_the_first_release_still_loads(root, monkeypatch):
    monkeypatch.chdir(root)
    model, signature = pickle.loads((root / "tests/released/by_reference.pickle").read_bytes())
    assert model.signatures["increment"](by=0)["count"] == 10
    assert signature(x=X)["y"].tolist() == Y


def test_a_stored_pickle_with_state_still_loads(root, monkeypatch):
    monkeypatch.chdir(root)
    find, untouched, stateful = pickle.loads((root / "tests/released/with_snapshot.pickle").read_bytes())
    assert find(ids=[1, 100])["phrases"].tolist() == [[1, 2], [100, 200]]
    assert untouched.signatures["find"](ids=[1, 100])["phrases"].tolist() == [[1, 2], [-1, -1]]
    fresh = tensorkiln.load(root / "tests/graphs/stateful.pbtxt")
    _, second_draw = (fresh.run(["called"])[0] for _ in range(2))
    np.testing.assert_equal(stateful.run(["read", "found", "called"]), [[1.5, 2], [2], second_draw])


def test_another_process_can_call_a_signature(model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(model.signatures["serving_default"], kwds={"x": X})["y"].tolist() == Y


def test_an_error_survives_pickling(model):
    with pytest.raises(KeyError) as raised:
        model.signatures["absent"]
    error = copied(raised.value)
    assert (type(error), str(error)) == (type(raised.value), str(raised.value))
