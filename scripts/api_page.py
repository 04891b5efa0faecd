"""Write docs/api.md from the proto and its comments."""

import html
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from google.protobuf import descriptor_pb2 as described

from scripts.generated import ROOT, update

PAGE = "docs/api.md"

INTRODUCTION = """\
# The API

Made by `make generate` from [`proto/turnkeeper/v1`](../proto/turnkeeper/v1). The server has gRPC health
checking and reflection. [grpcurl](grpcurl.md) shows a whole turn, and [clients](clients.md) has the
rules that a client must follow.
"""

File = described.FileDescriptorProto
Field = described.FieldDescriptorProto


class Comments:
    """A file's comments, by the path of field numbers and indexes that leads to each declaration."""

    def __init__(self, file: File) -> None:
        self._found = {tuple(at.path): at.leading_comments for at in file.source_code_info.location}

    def prose(self, *path: int) -> str:
        text = re.sub(r"(?m)^ ", "", self._found.get(path, "")).strip()
        # Outside code spans, a `<` would open a tag.
        return re.sub(r"(`[^`]*`)|<", lambda found: found[1] or html.escape(found[0]), text)

    def cell(self, *path: int) -> str:
        return " ".join(self.prose(*path).split()).replace("|", "\\|")


def link(type_name: str) -> str:
    name = type_name.rpartition(".")[2]
    return f"[{name}](#{name.lower()})"


def type_of(field: Field, owner: described.DescriptorProto) -> str:
    for entry in owner.nested_type:
        if entry.options.map_entry and field.type_name.endswith(f".{entry.name}"):
            return f"map of {type_of(entry.field[0], entry)} to {type_of(entry.field[1], entry)}"
    name = link(field.type_name) if field.type_name else Field.Type.Name(field.type)[5:].lower()
    if field.label == Field.LABEL_REPEATED:
        return f"repeated {name}"
    return f"optional {name}" if field.proto3_optional else name


def section(title: str, prose: str, columns: list[str], rows: list[list[str]]) -> Iterator[str]:
    yield title
    if prose:
        yield prose
    if rows:
        yield "\n".join(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows))


def services(file: File) -> Iterator[str]:
    comments = Comments(file)
    for index, service in enumerate(file.service):
        rows = [
            [
                f"`{method.name}`",
                "stream " * method.client_streaming + link(method.input_type),
                "stream " * method.server_streaming + link(method.output_type),
                comments.cell(File.SERVICE_FIELD_NUMBER, index, service.METHOD_FIELD_NUMBER, number),
            ]
            for number, method in enumerate(service.method)
        ]
        prose = comments.prose(File.SERVICE_FIELD_NUMBER, index)
        yield from section(f"## {service.name}", prose, ["RPC", "Request", "Response", ""], rows)


def types(file: File) -> Iterator[str]:
    comments = Comments(file)
    yield from section(f"## {Path(file.name).name}", comments.prose(File.SYNTAX_FIELD_NUMBER), [], [])
    for index, message in enumerate(file.message_type):
        at = (File.MESSAGE_TYPE_FIELD_NUMBER, index)
        rows = [
            [
                f"`{field.name}`",
                type_of(field, message),
                comments.cell(*at, message.FIELD_FIELD_NUMBER, number),
            ]
            for number, field in enumerate(message.field)
        ]
        yield from section(f"### {message.name}", comments.prose(*at), ["Field", "Type", ""], rows)
    for index, enum in enumerate(file.enum_type):
        at = (File.ENUM_TYPE_FIELD_NUMBER, index)
        rows = [
            [f"`{value.name}`", comments.cell(*at, enum.VALUE_FIELD_NUMBER, number)]
            for number, value in enumerate(enum.value)
        ]
        yield from section(f"### {enum.name}", comments.prose(*at), ["Value", ""], rows)


def page() -> str:
    buf = Path(sys.executable).with_name("buf")
    image = subprocess.check_output([buf, "build", "--as-file-descriptor-set", "--output", "-"], cwd=ROOT)
    files = described.FileDescriptorSet.FromString(image).file
    callers_first = sorted(files, key=lambda file: not file.name.endswith("keeper.proto"))
    parts = [
        *(part for file in callers_first for part in services(file)),
        *(part for file in files for part in types(file)),
    ]
    return INTRODUCTION + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    update([PAGE], lambda: {Path(PAGE): page().encode()})
