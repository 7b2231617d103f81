"""Writes crates/serve/data/services.binpb, with which the server answers gRPC's reflection.

It holds interface facts: the descriptors of the services and their messages, from the installed tensorflow-serving-api
(The TensorFlow Authors) and grpcio-health-checking (The gRPC Authors), both under the Apache License 2.0.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2
from grpc_health.v1 import health_pb2
from tensorflow_serving.apis import model_service_pb2, prediction_service_pb2

FILE = Path(__file__).resolve().parent.parent / "crates" / "serve" / "data" / "services.binpb"

UNSERVED_METHODS = ["List", "PredictStreamed"]


def name_fields(descriptor: Any, message: Any) -> None:
    """Adds the names that JSON uses, which Python leaves out."""
    for field in message.field:
        field.json_name = descriptor.fields_by_name[field.name].json_name
    for nested in message.nested_type:
        name_fields(descriptor.nested_types_by_name[nested.name], nested)


def add(descriptor: Any, files: Any) -> None:
    """Adds a file after those that it imports."""
    if any(known.name == descriptor.name for known in files.file):
        return
    for dependency in descriptor.dependencies:
        add(dependency, files)
    file = files.file.add()
    descriptor.CopyToProto(file)
    file.ClearField("options")
    for message in file.message_type:
        name_fields(descriptor.message_types_by_name[message.name], message)
    for service in file.service:
        for method in [method for method in service.method if method.name in UNSERVED_METHODS]:
            service.method.remove(method)


if __name__ == "__main__":
    schema = descriptor_pb2.FileDescriptorSet()
    for module in (prediction_service_pb2, model_service_pb2, health_pb2):
        add(module.DESCRIPTOR, schema)
    FILE.write_bytes(schema.SerializeToString())
