"""Checks the library's public interface against the record in tests/package/abi.txt.

    python scripts/abi.py build/libabreast.so [--record]

Additions pass. `--record` adds them to the record, and like the check refuses any incompatible change.
Types come from the headers as they are spelled, and numbers from a program compiled against them. So the
record is the same for every compiler, on every 64-bit Linux.
"""

from __future__ import annotations

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast, c_generator

ROOT = Path(__file__).parents[1]
HEADING = """\
# The public interface that every later version must keep. `make abi-record` adds to it.
# Offsets and sizes are in bytes.
"""
COMPILER = [*shlex.split(os.environ.get("CC", "cc")), "-std=c11"]
STANDARD_TYPES = "size_t ptrdiff_t intptr_t uintptr_t " + " ".join(
    f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
)
NOT_NUMBERS = re.compile(r"AB_API|AB_VERSION|AB_\w+_INIT")

# Such as "field ab_stats.requests" to "uint64_t at 8".
Interface = dict[str, str]
# A key; and its value, with a %lld for each of the C expressions that follow.
Question = tuple[str, str, list[str]]


def output_of(*command: object, text: str = "") -> str:
    line = [str(part) for part in command]
    return subprocess.run(line, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def own_lines(includes: str, folder: Path) -> Iterator[str]:
    """The preprocessed headers, with their #defines, and without the system's."""
    flags = ["-E", "-dD", "-D__attribute__(x)=", f"-I{folder}", "-x", "c", "-"]
    is_own = False
    for line in output_of(*COMPILER, *flags, text=includes).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_own = marker[1].startswith(str(folder))
        elif is_own:
            yield line


def spell(declared: Any) -> str:
    """A type, without the names of the thing itself and of any parameters."""

    def forget_names(node: Any) -> None:
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
        for child in node:
            forget_names(child)

    forget_names(declared)
    return " ".join(c_generator.CGenerator().visit(c_ast.Typename(None, [], None, declared)).split())


def ask_about_declaration(node: Any) -> Iterator[Question]:
    name, body = node.name, getattr(node.type, "type", node.type)
    if isinstance(node.type, c_ast.FuncDecl) and not isinstance(node, c_ast.Typedef):
        yield f"function {name}", spell(node.type), []
    elif not isinstance(node, c_ast.Typedef):
        raise SystemExit(
            f"abi: only functions and typedefs can be checked, not {c_generator.CGenerator().visit(node)}"
        )
    elif isinstance(body, c_ast.Enum):
        yield f"enum {name}", "size %lld", [f"sizeof({name})"]
        for constant in body.values.enumerators:
            yield f"constant {constant.name}", "%lld", [constant.name]
    elif isinstance(body, c_ast.Struct | c_ast.Union) and body.decls:
        yield f"struct {name}", "size %lld", [f"sizeof({name})"]
        for field in body.decls:
            place = [f"offsetof({name}, {field.name})", f"sizeof((({name} *)0)->{field.name})"]
            yield f"field {name}.{field.name}", f"{spell(field.type)} at %lld, size %lld", place
    else:
        yield f"type {name}", spell(node.type), []


def ask_about_headers(includes: str, folder: Path) -> Iterator[Question]:
    lines = list(own_lines(includes, folder))
    for macro in filter(None, (re.match(r"#define (AB_\w+)(\(?)", line) for line in lines)):
        if macro[2] or NOT_NUMBERS.fullmatch(macro[1]):
            yield f"macro {macro[1]}", "defined", []
        else:
            yield f"constant {macro[1]}", "%lld", [macro[1]]
    prelude = [f"typedef int {name};" for name in STANDARD_TYPES.split()]
    source = "\n".join(prelude + [line for line in lines if not line.startswith("#")])
    for node in CParser().parse(source).ext[len(prelude) :]:
        yield from ask_about_declaration(node)


def parse(text: str) -> Interface:
    return dict(line.split(": ", 1) for line in text.splitlines() if line and not line.startswith("#"))


def read_headers(folder: Path) -> Interface:
    headers = [header.relative_to(folder) for header in sorted(folder.glob("abreast/*.h"))]
    includes = "".join(f"#include <{header}>\n" for header in headers)
    statements = [f'puts("header {header}: present");' for header in headers]
    for key, value, expressions in ask_about_headers(includes, folder):
        arguments = "".join(f", (long long)({expression})" for expression in expressions)
        statements.append(f'printf("{key}: {value}\\n"{arguments});')
    program = f"{includes}#include <stdio.h>\nint main(void) {{ {' '.join(statements)} }}"
    with tempfile.TemporaryDirectory() as scratch:
        output_of(*COMPILER, f"-I{folder}", "-x", "c", "-", "-o", f"{scratch}/answers", text=program)
        return parse(output_of(f"{scratch}/answers"))


def check_exports(library: Path, interface: Interface) -> Iterator[str]:
    declared = {key.split()[1] for key in interface if key.startswith("function ")}
    listing = output_of("nm", "--dynamic", "--defined-only", "--format=posix", library)
    exported = {line.split()[0] for line in listing.splitlines() if not line.startswith("_")}  # the linker's
    yield from (f"function {name} is declared but not exported" for name in sorted(declared - exported))
    yield from (f"symbol {name} is exported but not declared" for name in sorted(exported - declared))


def size_in(value: str) -> int:
    return int(value.rpartition(" ")[2])


def extent_of(field: str) -> range:
    offset = int(re.findall(r" at (\d+),", field)[-1])
    return range(offset, offset + size_in(field))


def is_reserved(key: str) -> bool:
    return key.startswith("field ") and ".reserved" in key


def can_grow(struct: str, recorded: Interface) -> bool:
    return recorded.get(f"field {struct}.size", "").startswith("size_t at 0,")


def has_room(struct: str, extent: range, recorded: Interface) -> bool:
    """Whether older programs leave these bytes zero, or lack them. Padding is neither."""
    spare = [extent_of(v) for k, v in recorded.items() if k.startswith(f"field {struct}.") and is_reserved(k)]
    old_size = size_in(recorded[f"struct {struct}"])
    return all(
        any(byte in field for field in spare) or (byte >= old_size and can_grow(struct, recorded))
        for byte in extent
    )


def find_breaks(recorded: Interface, current: Interface) -> Iterator[str]:
    for key, old in recorded.items():
        (kind, name), new = key.split(), current.get(key)
        if new == old or is_reserved(key):
            continue
        if new is None:
            yield f"{key} is gone"
        elif not (kind == "struct" and can_grow(name, recorded) and size_in(new) > size_in(old)):
            yield f"{key} was `{old}`, and is now `{new}`"
    for key, new in current.items():
        struct = key.split()[1].partition(".")[0]
        is_new_field = (
            key.startswith("field ") and recorded.get(key) != new and f"struct {struct}" in recorded
        )
        if (
            is_new_field
            and (key not in recorded or is_reserved(key))
            and not has_room(struct, extent_of(new), recorded)
        ):
            yield f"{key} lies neither in a reserved field nor past the end of a size-tagged struct"


def main() -> int:
    parser = argparse.ArgumentParser(description="Checks the public interface against its record.")
    parser.add_argument("library", type=Path, help="the shared library")
    parser.add_argument("--record", action="store_true", help="add what is new to the record")
    parser.add_argument("--source", type=Path, default=ROOT, help="the tree with the headers and the record")
    arguments = parser.parse_args()
    record = arguments.source / "tests/package/abi.txt"
    recorded, current = parse(record.read_text()), read_headers(arguments.source.resolve() / "include")
    if breaks := [*find_breaks(recorded, current), *check_exports(arguments.library, current)]:
        print("abi: these changes would break programs that use the library:", *breaks, sep="\n  ")
        return 1
    news = len(current.items() - recorded.items())
    if arguments.record:
        record.write_text(HEADING + "".join(f"{key}: {value}\n" for key, value in current.items()))
        print(f"abi: {news} lines added to the record")
    else:
        print("abi: compatible" + (f"; `make abi-record` would protect {news} additions" if news else ""))
    return 0


if __name__ == "__main__":
    sys.exit(main())
