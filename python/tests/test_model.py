import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln


@pytest.mark.parametrize("device", ["cpu", "interpreter"])
def test_the_example_gives_tensorflow_s_answer(root, device):
    digits = root / "examples" / "digits"
    classify = tensorkiln.load(str(digits / "model"), device=device, threads=2).signatures["serving_default"]
    outputs = classify(images=np.load(digits / "images.npy"))
    with np.load(digits / "expected.npz") as expected:
        assert outputs.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_allclose(outputs[name], array, rtol=1e-4, atol=1e-6, strict=True)


def test_signatures_describe_themselves(model):
    assert list(model.signatures) == ["echo", "increment", "rows", "scale", "serving_default"]
    affine = model.signatures["serving_default"]
    assert (affine.name, affine.inputs["x"].dtype, affine.outputs["y"].shape) == (
        "serving_default",
        "float32",
        (None, 2),
    )
    assert model.signatures["echo"].inputs["text"].shape is None
    assert repr(affine) == "<Signature serving_default(x f32[?, 3]) -> (y f32[?, 2])>"


def test_run_feeds_and_fetches_any_tensor(fixtures):
    model = tensorkiln.load(fixtures / "frozen.pb")
    product, y = model.run(fetches=["product", "y:0"], feeds={"x:0": [[1, 0, 0]]})
    assert (product.tolist(), y.tolist()) == ([[1, 2]], [[1.5, 1.5]])
    assert model.run(["y"], {"product": [[0, 0]]})[0].tolist() == [[0.5, -0.5]]


def test_a_variable_keeps_its_own_copy_of_what_a_target_assigns(fixtures):
    model = tensorkiln.load(fixtures / "training" / "model.meta")
    bias = np.array([7, 8], np.float32)
    assert model.run(feeds={"bias/initial_value": bias}, targets=["bias/Assign"]) == []
    bias[:] = 0
    assert model.run(["bias"])[0].tolist() == [7, 8]


def test_tags_pick_a_graph(fixtures):
    assert "shifted" in tensorkiln.load(fixtures / "tf1", tags="serve").signatures
    assert list(tensorkiln.load(fixtures / "tf1", tags=["serve", "gpu"]).signatures) == ["product"]


def test_wrong_calls_show_the_right_ones(model):
    with pytest.raises(KeyError, match="its signatures are: echo, increment"):
        model.signatures["predict"]
    with pytest.raises(ValueError, match=r"its inputs are: x f32\[\?, 3\]"):
        model.signatures["serving_default"](images=[1])
    with pytest.raises(tensorkiln.Error, match="inputs are given by name"):
        model.signatures["scale"]([[1, 2, 3]])


def test_each_kind_of_error_has_its_class(tmp_path, fixtures):
    with pytest.raises(tensorkiln.FileError, match="absent"):
        tensorkiln.load(tmp_path / "absent")
    with pytest.raises(tensorkiln.BadModelError, match="holds no saved_model.pb"):
        tensorkiln.load(tmp_path)
    with pytest.raises(tensorkiln.InvalidArgumentError, match="the devices are"):
        tensorkiln.load(fixtures / "tf2", device="tpu")
    (tmp_path / "novel.pbtxt").write_text("node { name: 'n' op: 'Novel' }")
    with pytest.raises(tensorkiln.UnsupportedError, match="Novel"):
        tensorkiln.load(tmp_path / "novel.pbtxt").run(targets=["n"])


def test_threads_share_a_model(model):
    def work(number):
        model.signatures["increment"](by=1)
        return model.signatures["scale"](x=np.full(1 + number % 7, number))["scaled"].tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(200))) == [[3 * number] * (1 + number % 7) for number in range(200)]
    assert model.signatures["increment"](by=0)["count"] == 210


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork here")
def test_a_forked_child_calls_a_model_whose_threads_it_lacks(root):
    digits = root / "examples" / "digits"
    classify = tensorkiln.load(digits / "model", threads=2).signatures["serving_default"]
    images = np.concatenate([np.load(digits / "images.npy")] * 500)
    expected = classify(images=images)

    def check():
        np.testing.assert_equal(classify(images=images), expected)
        classify(images=images[1:])

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_stubs_match_the_extension(tmp_path):
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "tensorkiln._native"], cwd=tmp_path, check=True)


def test_dense_tables_that_the_first_release_saved_are_whole(root):
    signatures = tensorkiln.load(root / "tests/released/tables").signatures
    expected = [[key, 2 * key] if key in [0, 1, 2, 4, 5, 6, 7, 8] else [-1, -1] for key in range(10)]
    found = signatures["find"](ids=list(range(10)))
    assert len(found) == 6 and all(values.tolist() == expected for values in found.values())
