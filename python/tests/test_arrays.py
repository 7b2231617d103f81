"""What goes into a call, and what comes out."""

import gc
import sys

import numpy as np
import pytest

import tensorkiln

X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
Y = [[22.5, 27.5], [49.5, 63.5]]

FORMS = {
    "list": X.tolist(),
    "tuples of ints": ((1, 2, 3), (4, 5, 6)),
    "list of rows": list(X),
    "float64": X.astype(np.float64),
    "uint8": X.astype(np.uint8),
    "big-endian": X.astype(">f4"),
    "Fortran order": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "misaligned and read-only": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    "memoryview": memoryview(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_answer(model, form):
    y = model.signatures["serving_default"](x=FORMS[form])["y"]
    assert (y.dtype, y.tolist()) == (np.float32, Y)


@pytest.mark.parametrize("x", [2, 2.0, np.float64(2), np.array(2, ">f4")])
def test_a_scalar_stays_a_scalar(model, x):
    scaled = model.signatures["scale"](x=x)["scaled"]
    assert (scaled.shape, scaled) == ((), 6)


def test_an_empty_batch(model):
    assert model.signatures["serving_default"](x=X[:0])["y"].shape == (0, 2)


@pytest.mark.parametrize(
    "name", "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 half float double complex64 complex128".split()
)
def test_every_type_passes_through(tmp_path, name):
    graph = tmp_path / "graph.pbtxt"
    graph.write_text(
        f"node {{ name: 'x' op: 'Placeholder' attr {{ key: 'dtype' value {{ type: DT_{name.upper()} }} }} }}"
    )
    x = np.array([0, 1, 100], "float32" if name == "float" else name)
    [same] = tensorkiln.load(graph).run(["x"], {"x": x})
    np.testing.assert_array_equal(same, x, strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"a\0\0", b"a\0\0"),
        (bytearray(b"\xff"), b"\xff"),
        ("é", "é".encode()),
        ([["a\0", b"\xff\0"]], [[b"a\0", b"\xff\0"]]),
        ([], []),
        (np.array([b"a", b"bc"]), [b"a", b"bc"]),
        (np.array([["a", "b"], ["c", "窯"]]).T, [[b"a", b"c"], [b"b", "窯".encode()]]),
        (np.array([b"a\0", "b"], object), [b"a\0", b"b"]),
    ],
)
def test_strings_come_back_as_bytes(model, text, expected):
    echoed = model.signatures["echo"](text=text)["text"]
    assert (echoed.dtype, echoed.tolist()) == (object, expected)


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ([2**31], "i64 value 2147483648 does not fit"),
        ([2**70], "but found 1180591620717411303424"),
        ([0.5], "f64 value 0.5 does not fit"),
        (["1"], "expected i32 elements"),
        ([[1], [1, 2]], "it is no array"),
        (None, "but found None"),
        (np.array(["2020-01-01"], "M8[D]"), "is no tensor type"),
    ],
)
def test_a_value_that_would_change_is_refused(model, indices, message):
    with pytest.raises(tensorkiln.InvalidArgumentError, match=f'^input "indices": .*{message}'):
        model.signatures["rows"](indices=indices)


def test_writing_an_output_does_not_change_the_model(model):
    for _ in range(3):
        weights = model.signatures["rows"](indices=[0])["weights"]
        assert weights.tolist() == [[1, 2], [3, 4], [5, 6]]
        weights[:] = 0


@pytest.mark.parametrize("size", [4, 100_000])
def test_outputs_share_memory_with_nothing(model, size):
    x = np.ones(size, np.float32)
    first, second = (model.signatures["scale"](x=x) for _ in range(2))
    for array in first.values():
        array[:] = -1
    assert (set(x), set(second["same"]), set(second["scaled"])) == ({1}, {1}, {3})


def test_a_large_output_is_not_copied_and_outlives_its_model(fixtures):
    scaled = tensorkiln.load(fixtures / "tf2").signatures["scale"](x=np.ones(100_000, np.float32))["scaled"]
    gc.collect()
    assert not scaled.flags.owndata
    assert scaled.sum() == 300_000


def test_an_input_is_not_kept(model):
    x = X.copy()
    references = sys.getrefcount(x)
    model.signatures["serving_default"](x=x)
    assert sys.getrefcount(x) == references
