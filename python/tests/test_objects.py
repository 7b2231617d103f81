"""What a model's functions and attributes do beyond TensorFlow's, whose results `test_recorded.py` has."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import tensorkiln


@pytest.fixture
def objects(root):
    return tensorkiln.load(root / "tests" / "recorded" / "objects")


def test_own_names_keep_their_meaning_and_root_has_what_they_hide(objects):
    assert objects.run() == [] and objects.signatures == {}
    assert objects.root.run(1) == 2
    assert {"run", "root", "serve", "layers"} <= set(dir(objects))
    assert not hasattr(objects, "absent") and not hasattr(objects, "__array__")


def test_arguments_are_converted_where_no_value_changes(objects):
    assert objects(np.array([[1.0, 2.0]]), np.False_).tolist() == [[16.5, 31.5]]
    assert objects([np.float32([1, 2]), (1, 2.0)]).tolist() == [[16.5, 31.5]] * 2
    assert objects.halve(np.int64(5)).dtype == np.int32
    assert objects.scaled(objects.layers[1].scale) == 12
    endless = []
    endless.append(endless)
    for bad, message in [([[1, 2], [3]], "different shapes"), ({1: 2}, "no string"), (endless, "nested more than")]:
        with pytest.raises(tensorkiln.InvalidArgumentError, match=message):
            objects(bad)


def test_a_model_with_no_call_says_what_it_has(model, fixtures):
    with pytest.raises(TypeError, match="cannot be called; its signatures are: echo"):
        model(1)
    frozen = tensorkiln.load(fixtures / "frozen.pb")
    with pytest.raises(tensorkiln.InvalidArgumentError, match="no functions or attributes"):
        frozen(1)
    assert not hasattr(frozen, "weights")


def test_only_a_sole_input_is_given_by_position(model):
    signature = model.signatures["serving_default"]
    assert (
        signature([[1, 2, 3]])["y"].tolist() == signature.on_device([[1, 2, 3]])["y"].numpy().tolist() == [[22.5, 27.5]]
    )
    with pytest.raises(tensorkiln.InvalidArgumentError, match="given by name"):
        model.signatures["scale"](1.0)


def test_signatures_see_a_variable_that_is_assigned_and_a_value_read_is_a_copy(model):
    model.bias.numpy()[:] = 9
    assert model.signatures["serving_default"]([[0, 0, 0]])["y"].tolist() == [[0.5, -0.5]]
    value = np.float32([1, 2])
    model.bias.assign(value)
    value[:] = 0
    assert model.signatures["serving_default"]([[0, 0, 0]])["y"].tolist() == [[1, 2]]
    assert (model.bias.dtype, model.bias.shape, np.asarray(model.bias).tolist()) == ("float32", (2,), [1, 2])
    with pytest.raises(AttributeError, match="assign"):
        model.root.bias = value


def test_objects_that_are_pickled_together_share_one_model(objects):
    objects.layers[0].grow(1.0)
    model, layer, variable = pickle.loads(pickle.dumps((objects, objects.layers[0], objects.layers[0].scale)))
    layer.grow(1.0)
    assert [variable.numpy(), model.layers[0].scale.numpy(), objects.layers[0].scale.numpy()] == [4, 4, 3]
    assert copy.deepcopy(objects.heads)["with.dot"].scale.numpy() == 5


def test_results_can_be_pickled_and_ragged_ones_listed(objects):
    pair = objects.nested({"a": [[1, 2]], "b": (5, 2), "times": 3}, (1, ["w"]))["a"][0]
    assert pickle.loads(pickle.dumps(pair)).high == 1
    ragged = tensorkiln.RaggedTensor([1, 2, 3], ([0, 2, 2], [0, 1, 3]))
    sparse, doubled, _ = objects.composite(ragged, tensorkiln.SparseTensor([[0, 1]], [1], [1, 3]))
    assert doubled.to_list() == [[[2], [4, 6]], []] and sparse.dense_shape.tolist() == [3, 1]


def test_objects_make_no_cycle_that_would_keep_a_model(root):
    gc.disable()
    try:
        model = tensorkiln.load(root / "tests" / "recorded" / "objects")
        kept = [weakref.ref(it) for it in (model.root, model.itself, model.layers[0], model.heads["pair"][0])]
        del model
        assert [it() for it in kept] == [None] * 4
    finally:
        gc.enable()


def test_a_checkpoint_is_restored_with_its_tables(objects, tmp_path):
    objects.save_checkpoint(tmp_path / "first")
    objects.layers[0].grow(1.0)
    objects.words.learn(["clay"], [8])
    assert objects([[1, 2]]).tolist() == [[19.5, 37.5]]
    objects.restore_checkpoint(tmp_path / "first")
    assert objects([[1, 2]]).tolist() == [[16.5, 31.5]] and objects.words.find(["clay"])[2] == [5]
