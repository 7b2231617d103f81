"""The package on `device="cuda"`. A process has one GPU, so the checks run in another, on the emulator."""

import ctypes
import os
import platform
import signal
import subprocess
import sys

import numpy as np
import pytest

import tensorkiln


def address_in(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    _version, _context, _deleter, _flags, data = (ctypes.c_uint64 * 5).from_address(get(capsule, b"dltensor_versioned"))
    return data


def check_on_the_device(fixtures):
    model = tensorkiln.load(f"{fixtures}/tf2", device="cuda", tf32=True)
    call = model.signatures["serving_default"]
    assert "cuda" in tensorkiln.devices() and call(x=[[1, 2, 3]])["y"].tolist() == [[22.5, 27.5]]
    x = model.to_device(np.float32([[1, 2, 3]]))
    y = call.on_device(x=x)["y"]
    assert (y.device, y.__dlpack_device__()) == ("/device:GPU:0", (2, 0))
    assert np.asarray(y).tolist() == [[22.5, 27.5]]
    assert '"dltensor_versioned"' in repr(y.__dlpack__(max_version=(1, 0)))
    with pytest.raises(BufferError):
        y.__dlpack__(max_version=(1, 0), copy=False)
    first, second = y.__dlpack__(max_version=(1, 0)), y.__dlpack__(max_version=(1, 0))
    assert address_in(first) != address_in(second)

    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    assert call.on_device(x=Foreign(x))["y"].numpy().tolist() == [[22.5, 27.5]]
    for value in [np.bool_([[True], [False]]), np.uint16(7), np.complex64([1j]), np.zeros((0, 2))]:
        copy = model.to_device(Foreign(model.to_device(value))).numpy()
        assert (copy.dtype, copy.shape, copy.tolist()) == (value.dtype, value.shape, value.tolist())

    if not (child := os.fork()):
        signal.alarm(10)
        try:
            call(x=[[1, 2, 3]])
        except tensorkiln.UnsupportedError as error:
            os._exit("forked process cannot use the GPU" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the emulator needs x86-64 Linux")
def test_tensors_and_dlpack_on_the_emulator(root, fixtures, tmp_path):
    subprocess.run([root / "crates/compiler/cuda/tests/emulator/build.sh", tmp_path, "-O0"], check=True)
    environment = os.environ | {"TENSORKILN_CUDA_PATH": str(tmp_path)}
    subprocess.run([sys.executable, __file__, fixtures], env=environment, check=True)


@pytest.mark.skipif("cuda" not in tensorkiln.devices(), reason="needs a GPU")
def test_tensors_and_dlpack_on_a_card(fixtures):
    check_on_the_device(fixtures)


if __name__ == "__main__":
    check_on_the_device(sys.argv[1])
