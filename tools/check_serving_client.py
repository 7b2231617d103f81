"""Checks `tensorkiln serve` with TensorFlow Serving's own gRPC client. Needs tensorflow-serving-api.

It also records each request, with the response that the client must get, in tests/serving/grpc.tsv. The tests replay
those bytes, and so need no client.
"""

import argparse
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.python.tools import saved_model_utils
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "serving"
Code = grpc.StatusCode

# A name, a method, a request, and either the response or the code of the error.
Case = tuple[str, str, Any, Any]

# Each type's field in a TensorProto, with two values and how the field holds them.
TYPED: dict[str, tuple[str, list[Any], list[Any] | None]] = {
    "bfloat16": ("half_val", [1.5, -2.0], [0x3FC0, 0xC000]),
    "bool": ("bool_val", [True, False], None),
    "complex128": ("dcomplex_val", [1 + 2j, -3j], [1, 2, -0.0, -3]),
    "complex64": ("scomplex_val", [1 + 2j, 4 - 3j], [1, 2, 4, -3]),
    "float16": ("half_val", [1.5, -2.0], [0x3E00, 0xC000]),
    "float32": ("float_val", [0.25, float("inf")], None),
    "float64": ("double_val", [0.1, -1e300], None),
    "int16": ("int_val", [-32768, 7], None),
    "int32": ("int_val", [-(2**31), 7], None),
    "int64": ("int64_val", [-(2**63), 7], None),
    "int8": ("int_val", [-128, 7], None),
    "string": ("string_val", [b"", b"\xff\x00kiln"], None),
    "uint16": ("int_val", [65535, 7], None),
    "uint32": ("uint32_val", [2**32 - 1, 7], None),
    "uint64": ("uint64_val", [2**64 - 1, 7], None),
    "uint8": ("int_val", [255, 7], None),
}


def typed(dtype: str, shape: list[int], values: list[Any]) -> Any:
    fields = {"dtype": tf.as_dtype(dtype).as_datatype_enum, TYPED[dtype][0]: values}
    return TensorProto(tensor_shape=tf.TensorShape(shape).as_proto(), **fields)


def asked(signature: str = "", **more: Any) -> dict[str, Any]:
    return {"name": "m", "signature_name": signature} | more


def answered(signature: str, version: int = 2) -> dict[str, Any]:
    return asked(signature, version={"value": version})


def predictions() -> Iterator[Case]:
    def case(name: str, spec: dict[str, Any] | None, inputs: dict[str, Any], expected: Any, *only: str) -> Case:
        return name, "Predict", predict_pb2.PredictRequest(model_spec=spec, inputs=inputs, output_filter=only), expected

    def gives(signature: str, version: int = 2, **outputs: Any) -> Any:
        return predict_pb2.PredictResponse(model_spec=answered(signature, version), outputs=outputs)

    def y(version: int, shape: list[int], values: list[float]) -> Any:
        return gives("serving_default", version, y=typed("float32", shape, values))

    x = {"x": tf.make_tensor_proto(np.array([[1], [5]], np.float32))}
    yield case("tensor_content", asked(), x, y(2, [2, 1], [3.5, 5.5]))
    yield case("version", asked(version={"value": 1}), x, y(1, [2, 1], [2.5, 4.5]))
    yield case("label", asked(version_label="stable"), x, y(1, [2, 1], [2.5, 4.5]))
    yield case("the last value repeats", asked(), {"x": typed("float32", [3], [1, 2])}, y(2, [3], [3.5, 4, 4]))
    yield case("scalar", asked(), {"x": tf.make_tensor_proto(2.0)}, y(2, [], [4]))
    yield case("empty", asked(), {"x": typed("float32", [0, 1], [])}, y(2, [0, 1], []))
    arrays = {name: np.array(values, tf.as_dtype(name).as_numpy_dtype) for name, (_, values, _) in TYPED.items()}
    sent = {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
    held = {name: typed(name, [2], stored or values) for name, (_, values, stored) in TYPED.items()}
    yield case("every type", asked("echo"), sent, gives("echo", 2, **held))
    yield case("every typed field", asked("echo"), held, gives("echo", 2, **held))

    outside = {"index": tf.make_tensor_proto([7])}
    size = gives("lookup", batch_size=typed("int32", [1], [1]))
    yield case("a filter prunes", asked("lookup"), outside, size, "batch_size")
    yield case("an op fails", asked("lookup"), outside, Code.INVALID_ARGUMENT)
    yield case("unknown output", asked(), x, Code.INVALID_ARGUMENT, "z")
    yield case("repeated output", asked(), x, Code.INVALID_ARGUMENT, "y", "y")
    yield case("missing input", asked(), {}, Code.INVALID_ARGUMENT)
    yield case("extra input", asked(), x | outside, Code.INVALID_ARGUMENT)
    yield case("wrong type", asked(), {"x": typed("float64", [1], [1])}, Code.INVALID_ARGUMENT)
    yield case("short content", asked(), {"x": TensorProto(dtype=1, tensor_content=b"ab")}, Code.INVALID_ARGUMENT)
    yield case("huge shape", asked(), {"x": typed("float32", [2**40], [1])}, Code.RESOURCE_EXHAUSTED)
    repeated = outside | {"text": typed("string", [2**21], [b"x" * 100])}
    yield case("huge strings", asked("pair"), repeated, Code.RESOURCE_EXHAUSTED)
    yield case("no spec", None, x, Code.INVALID_ARGUMENT)
    yield case("unknown signature", asked("none"), x, Code.FAILED_PRECONDITION)
    yield case("unknown model", asked(name="none"), x, Code.NOT_FOUND)
    yield case("version zero", asked(version={"value": 0}), x, Code.NOT_FOUND)
    yield case("unknown label", asked(version_label="none"), x, Code.INVALID_ARGUMENT)


def inferences() -> Iterator[Case]:
    examples = [{"features": {"feature": {"x": {"float_list": {"value": [x]}}}}} for x in (1, 2)]
    context = {"features": {"feature": {"bonus": {"int64_list": {"value": [10]}}}}}
    plain = {"example_list": {"examples": examples}}
    shared = {"example_list_with_context": {"examples": examples, "context": context}}
    classes = {
        "classifications": [
            {"classes": [{"label": "up", "score": y}, {"label": "down", "score": -y}]} for y in (3.5, 4)
        ]
    }
    values = {"regressions": [{"value": 3.5}, {"value": 4}]}
    classify, regress = classification_pb2.ClassificationRequest, regression_pb2.RegressionRequest

    expected = classification_pb2.ClassificationResponse(model_spec=answered("classify"), result=classes)
    yield "classes", "Classify", classify(model_spec=asked("classify"), input=plain), expected
    yield "no examples", "Classify", classify(model_spec=asked("classify")), Code.INVALID_ARGUMENT
    yield "no classifier", "Classify", classify(model_spec=asked("regress"), input=plain), Code.INVALID_ARGUMENT
    with_bonus = {"regressions": [{"value": 13.5}, {"value": 14}]}
    expected = regression_pb2.RegressionResponse(model_spec=answered("regress"), result=with_bonus)
    yield "context", "Regress", regress(model_spec=asked("regress"), input=shared), expected

    tasks = [
        {"model_spec": asked(name), "method_name": f"tensorflow/serving/{name}"} for name in ("regress", "classify")
    ]
    results = [
        {"model_spec": answered("regress"), "regression_result": values},
        {"model_spec": answered("classify"), "classification_result": classes},
    ]
    request = inference_pb2.MultiInferenceRequest(tasks=tasks, input=plain)
    yield "both", "MultiInference", request, inference_pb2.MultiInferenceResponse(results=results)


def management() -> Iterator[Case]:
    def statuses(*versions: int) -> Any:
        each = [{"version": version, "state": "AVAILABLE", "status": {}} for version in versions]
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=each)

    def reload(path: str, stable: int) -> Any:
        model = {"name": "m", "base_path": path, "model_platform": "tensorflow", "model_version_policy": {"all": {}}}
        config = {"model_config_list": {"config": [model | {"version_labels": {"stable": stable}}]}}
        return model_management_pb2.ReloadConfigRequest(config=config)

    status = get_model_status_pb2.GetModelStatusRequest
    yield "all versions", "GetModelStatus", status(model_spec=asked()), statuses(2, 1)
    yield "one version", "GetModelStatus", status(model_spec=asked(version={"value": 1})), statuses(1)
    yield "no such model", "GetModelStatus", status(model_spec=asked(name="none")), Code.NOT_FOUND
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=asked())
    yield "no field", "GetModelMetadata", request, Code.INVALID_ARGUMENT

    labelled = status(model_spec=asked(version_label="stable"))
    yield "absent folder", "HandleReloadConfigRequest", reload("none", 2), Code.NOT_FOUND
    yield "absent version", "HandleReloadConfigRequest", reload("model", 3), Code.FAILED_PRECONDITION
    yield "the label stays", "GetModelStatus", labelled, statuses(1)
    done = model_management_pb2.ReloadConfigResponse(status={})
    yield "new label", "HandleReloadConfigRequest", reload("model", 2), done
    yield "the label moves", "GetModelStatus", labelled, statuses(2)


def in_order(message: Any) -> bytes:
    """With the entries of a map sorted by key, as the server writes them."""
    if not isinstance(message, predict_pb2.PredictResponse):
        return bytes(message.SerializeToString(deterministic=True))
    parts = [predict_pb2.PredictResponse(outputs={name: message.outputs[name]}) for name in sorted(message.outputs)]
    parts.append(predict_pb2.PredictResponse(model_spec=message.model_spec))
    return b"".join(part.SerializeToString() for part in parts)


def check(channel: Any) -> None:
    prediction = prediction_service_pb2_grpc.PredictionServiceStub(channel)
    stubs = {"PredictionService": prediction, "ModelService": model_service_pb2_grpc.ModelServiceStub(channel)}

    def outcome(call: Any, request: Any, **options: Any) -> Any:
        try:
            return call(request, **{"timeout": 60} | options)
        except grpc.RpcError as error:
            return error.code()

    recorded = []
    for name, method, request, expected in [*predictions(), *inferences(), *management()]:
        service = next(service for service, stub in stubs.items() if hasattr(stub, method))
        actual = outcome(getattr(stubs[service], method), request)
        assert actual == expected, f"{name}: expected {expected}, but got {actual}"
        code, response = (expected.value[0], b"") if isinstance(expected, Code) else (0, in_order(expected))
        recorded.append([name, f"{service}/{method}", in_order(request).hex(), str(code), response.hex()])
    (FIXTURES / "grpc.tsv").write_text("".join("\t".join(row) + "\n" for row in recorded))

    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=asked(), metadata_field=["signature_def"])
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert prediction.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    stored = saved_model_utils.get_meta_graph_def(str(FIXTURES / "model" / "2"), "serve")
    assert dict(signatures.signature_def) == dict(stored.signature_def)

    x = np.arange(2_000_000, dtype=np.float32)
    request = predict_pb2.PredictRequest(model_spec=asked(), inputs={"x": tf.make_tensor_proto(x)})
    for compression in (None, grpc.Compression.Gzip):
        assert np.array_equal(
            tf.make_ndarray(prediction.Predict(request, compression=compression).outputs["y"]), x / 2 + 3
        )
    request = predict_pb2.PredictRequest(model_spec=asked("spin"), inputs={"step": tf.make_tensor_proto(1.0)})
    assert outcome(prediction.Predict, request, timeout=0.2) == Code.DEADLINE_EXCEEDED
    print(f"{len(recorded)} exchanges, the metadata, large tensors, gzip and a deadline are right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", type=Path, help="the tensorkiln executable")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command = [parser.parse_args().command.resolve(), "serve", f"--port={port}", "--model_config_file=models.config"]
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with (
        subprocess.Popen(command, cwd=FIXTURES) as server,
        grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel,
    ):
        try:
            grpc.channel_ready_future(channel).result(timeout=60)
            check(channel)
        finally:
            server.terminate()
        assert server.wait(timeout=60) == 0, "an idle client must not hold up the drain"


if __name__ == "__main__":
    main()
