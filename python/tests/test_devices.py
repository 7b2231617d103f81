import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln


def test_tensors_stay_on_the_device(model):
    source = np.float32([[1, 2, 3]])
    x = model.to_device(source)
    source[:] = 0
    assert (x.device, x.dtype, x.shape) == ("/device:CPU:0", "float32", (1, 3))
    y = model.signatures["serving_default"].on_device(x=x)["y"]
    assert isinstance(y, tensorkiln.DeviceTensor)
    y.numpy()[:] = 0
    assert model.signatures["scale"](x=y)["scaled"].tolist() == [[67.5, 82.5]]
    assert model.to_device(y, "TPU:1").device == "/device:TPU:1"
    assert "cpu" in tensorkiln.devices()


def test_fetches_stay_on_the_device(fixtures):
    [y] = tensorkiln.load(fixtures / "frozen.pb").run_on_device(["y"], {"x": [[1, 2, 3]]})
    assert np.asarray(y).tolist() == [[22.5, 27.5]]


def test_dlpack_goes_both_ways_and_cannot_change_a_tensor(model):
    class Foreign:
        def __dlpack__(self, **options):
            return np.arange(3.0).__dlpack__(**options)

        def __dlpack_device__(self):
            return (1, 0)

    x = model.to_device(Foreign())
    assert np.from_dlpack(x).tolist() == [0, 1, 2]
    assert "dltensor" in repr(x.__dlpack__())
    with pytest.raises(BufferError, match="copy"):
        x.__dlpack__(max_version=(1, 0), copy=False)
    with pytest.raises(ValueError, match="copy"):
        x.__array__(copy=False)


@pytest.mark.parametrize("export", [np.from_dlpack, np.asarray, tensorkiln.DeviceTensor.numpy])
def test_a_consumer_that_ignores_read_only_flags_changes_only_its_copy(tmp_path, export):
    (tmp_path / "graph.pbtxt").write_text(LARGE_VARIABLE.replace("134217728", "4096"))
    model = tensorkiln.load(tmp_path / "graph.pbtxt")
    model.run(feeds={"x": 1.0}, targets=["assign"])
    for tensor in [model.run_on_device(["read"])[0], model.to_device(np.ones(4096, np.float32))]:
        array = export(tensor)
        ctypes.memset(array.ctypes.data, 0, array.nbytes)
        assert (array.sum(), tensor.numpy().sum(), model.run(["read"])[0].sum()) == (0, 4096, 4096)


def test_strict_mode_and_channel_errors(fixtures):
    model = tensorkiln.load(fixtures / "devices", strict=True, channel_timeout=0.01)
    with pytest.raises(tensorkiln.UnsupportedError, match="Unique"):
        model.signatures["distinct"](x=[1, 2])
    with pytest.raises(TimeoutError, match='channel "pairs"'):
        model.channel("pairs").recv()
    with pytest.raises(ValueError, match="ignore, graph"):
        tensorkiln.load(fixtures / "devices", placement="auto")
    with pytest.raises(ValueError, match="cannot wait"):
        tensorkiln.load(fixtures / "devices", channel_timeout=-1)


def test_a_channel_keeps_what_was_sent(fixtures):
    model = tensorkiln.load(fixtures / "devices")
    value = np.float32([1, 2])
    model.channel("pairs").send(value)
    value[:] = 0
    with ThreadPoolExecutor() as threads:
        assert threads.submit(model.signatures["consume"]).result()["output_0"].tolist() == [2, 4]


def test_registered_ops():
    assert "Conv2D" in tensorkiln.registered_ops("XLA_GPU_JIT")
    with pytest.raises(tensorkiln.InvalidArgumentError, match="XLA_CPU_JIT, XLA_GPU_JIT"):
        tensorkiln.registered_ops("TPU")


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.PIPE).stdout


def test_the_pipeline_example(root):
    output = python(root / "examples/pipeline/stream.py").decode()
    assert "computed on /device:TPU:1" in output
    assert output in (root / "examples/pipeline/README.md").read_text()


def test_the_training_example(root, tmp_path):
    python(root / "examples/training/fit.py", tmp_path / "variables" / "variables")
    (tmp_path / "saved_model.pb").write_bytes((root / "examples/training/model/saved_model.pb").read_bytes())
    y = tensorkiln.load(tmp_path).signatures["serving_default"](x=np.eye(3))["y"]
    np.testing.assert_allclose(y, [1.5, -1.5, 3.5], atol=1e-3)


LARGE_VARIABLE = """
node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
node { name: 'size' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }
  attr { key: 'value' value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 134217728 } } } }
node { name: 'filled' op: 'BroadcastTo' input: ['x', 'size'] attr { key: 'T' value { type: DT_FLOAT } } }
node { name: 'v' op: 'VarHandleOp' attr { key: 'dtype' value { type: DT_FLOAT } }
  attr { key: 'shape' value { shape { dim { size: 134217728 } } } } }
node { name: 'assign' op: 'AssignVariableOp' input: ['v', 'filled'] attr { key: 'dtype' value { type: DT_FLOAT } } }
node { name: 'add' op: 'AssignAddVariableOp' input: ['v', 'filled'] attr { key: 'dtype' value { type: DT_FLOAT } } }
node { name: 'read' op: 'ReadVariableOp' input: 'v' attr { key: 'dtype' value { type: DT_FLOAT } } }
"""

MEASURE_PEAK = """
import resource, sys, numpy, tensorkiln
model = tensorkiln.load(sys.argv[1])
for target in ["assign", "add", "add"]:
    model.run(feeds={"x": 1.0}, targets=[target])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(numpy.asarray(model.run_on_device(["read"])[0])[-1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count peak memory otherwise")
def test_updating_a_512_mib_variable_takes_no_more_memory(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(LARGE_VARIABLE)
    before, _, after, value = map(float, python("-c", MEASURE_PEAK, tmp_path / "graph.pbtxt").split())
    kib = 512 * 1024
    assert kib < before < 1.5 * kib
    assert after - before < 0.1 * kib
    assert value == 3
