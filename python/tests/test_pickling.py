import inspect
import multiprocessing
import pickle
import shutil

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


def test_a_copy_starts_from_the_saved_variables(model):
    increment = model.signatures["increment"]
    first = increment(by=5)["count"]
    assert pickle.loads(pickle.dumps(increment))(by=5)["count"] == first


def test_another_process_can_call_a_signature(model):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(model.signatures["serving_default"], kwds={"x": X})["y"].tolist() == Y


def test_an_error_survives_pickling(model):
    with pytest.raises(KeyError) as raised:
        model.signatures["absent"]
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy)) == (type(raised.value), str(raised.value))
