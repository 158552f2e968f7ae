"""Protobuf messages from a short table, so that no generated code ties us to one version of the library."""

from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Message -> field -> number and type. A type that ends in `[]` repeats.
Schema = Mapping[str, Mapping[str, tuple[int, str]]]


def message_types(schema: Schema, one_value: Collection[str] = ()) -> dict[str, Any]:
    """The class of each message. In those that `one_value` names, fields that end in `_value` exclude one another."""
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax="proto2")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        if name in one_value:
            message.oneof_decl.add(name="value")
        for key, (position, written) in fields.items():
            kind = written.removesuffix("[]")
            label = kinds.LABEL_OPTIONAL if kind == written else kinds.LABEL_REPEATED
            field = message.field.add(name=key, number=position, label=label)
            if kind in schema:
                field.type = kinds.TYPE_MESSAGE
                field.type_name = f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if name in one_value and key.endswith("_value"):
                field.oneof_index = 0
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in schema}
