"""Checks a wheel for macOS on arm64 as far as that can be done without running it.

    scripts/check_macos_wheel.py WHEEL PYTHON_FOR_MACOS LIBSYSTEM_TBD

The last two say which symbols the loader will find. The layouts are those of Apple's <mach-o/loader.h> and
<kern/cs_blobs.h>.
"""

from __future__ import annotations

import base64
import csv
import hashlib
import re
import struct
import sys
import zipfile
from pathlib import Path

MH_MAGIC_64, CPU_TYPE_ARM64, PLATFORM_MACOS = 0xFEEDFACF, 0x0100000C, 1
MH_EXECUTE, MH_DYLIB, MH_BUNDLE = 2, 6, 8
LC_SYMTAB, LC_LOAD_DYLIB, LC_CODE_SIGNATURE, LC_BUILD_VERSION = 0x2, 0xC, 0x1D, 0x32
N_EXT, N_SECT = 0x1, 0xE
CSMAGIC_EMBEDDED_SIGNATURE, CSSLOT_CODEDIRECTORY, CS_HASHTYPE_SHA256 = 0xFADE0CC0, 0, 2


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"The wheel is faulty: {complaint}.")


class MachO:
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data
        magic, cpu, _, self.kind, count = struct.unpack_from("<5I", data)
        require((magic, cpu) == (MH_MAGIC_64, CPU_TYPE_ARM64), f"{name} is not Mach-O for arm64")
        self.commands: list[tuple[int, int]] = []  # each one's type, and the offset of its fields
        offset = 32
        for _ in range(count):
            command, size = struct.unpack_from("<2I", data, offset)
            self.commands.append((command, offset + 8))
            offset += size

    def fields(self, command: int, count: int) -> tuple[int, ...]:
        offsets = [offset for kind, offset in self.commands if kind == command]
        require(len(offsets) == 1, f"{self.name} has {len(offsets)} load commands of type {command:#x}")
        return struct.unpack_from(f"<{count}I", self.data, offsets[0])

    def string(self, offset: int) -> str:
        return self.data[offset : self.data.index(0, offset)].decode()

    def libraries(self) -> set[str]:
        return {
            self.string(offset - 8 + struct.unpack_from("<I", self.data, offset)[0])
            for command, offset in self.commands
            if command == LC_LOAD_DYLIB
        }

    def symbols(self, wanted_type: int) -> set[str]:
        table, count, strings = self.fields(LC_SYMTAB, 3)
        entries = struct.iter_unpack("<IB11x", self.data[table : table + 16 * count])
        return {self.string(strings + name) for name, kind in entries if kind == wanted_type}


def check_signature(binary: MachO) -> None:
    """The kernel kills a process in which a page differs from its hash."""
    (start,) = binary.fields(LC_CODE_SIGNATURE, 1)
    blob = binary.data[start:]
    magic, _, count = struct.unpack_from(">3I", blob)
    require(magic == CSMAGIC_EMBEDDED_SIGNATURE, f"{binary.name} has no signature")
    directory = blob[dict(struct.iter_unpack(">2I", blob[12 : 12 + 8 * count]))[CSSLOT_CODEDIRECTORY] :]
    hashes, pages, limit, algorithm, page_shift = struct.unpack_from(">16xI8x2IxBxB", directory)
    require(
        (limit, algorithm) == (start, CS_HASHTYPE_SHA256), f"{binary.name} is not wholly signed with SHA-256"
    )
    signed, page = binary.data[:limit], 1 << page_shift
    expected = b"".join(hashlib.sha256(signed[at : at + page]).digest() for at in range(0, limit, page))
    require(
        directory[hashes : hashes + 32 * pages] == expected, f"{binary.name} has changed since it was signed"
    )


def check_binary(binary: MachO, oldest_macos: int, available: set[str]) -> None:
    platform, version = binary.fields(LC_BUILD_VERSION, 2)
    require(
        platform == PLATFORM_MACOS and version <= oldest_macos << 16, f"{binary.name} needs a later system"
    )
    libraries, undefined = binary.libraries(), binary.symbols(N_EXT)
    require(libraries == {"/usr/lib/libSystem.B.dylib"}, f"{binary.name} needs {sorted(libraries)}")
    require(undefined <= available, f"nothing defines {sorted(undefined - available)} for {binary.name}")
    check_signature(binary)
    print(f"{binary.name}: Mach-O for arm64, signed, with all {len(undefined)} of its imports defined")


def check_record(files: dict[str, bytes], record: str) -> None:
    def entry(data: bytes) -> list[str]:
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        return [f"sha256={digest}", str(len(data))]

    listed = {row[0]: row[1:] for row in csv.reader(files[record].decode().splitlines())}
    expected = {name: entry(data) for name, data in files.items()} | {record: ["", ""]}
    require(listed == expected, "RECORD does not match the files")


def main() -> None:
    wheel, python, libsystem = map(Path, sys.argv[1:])
    parts = re.fullmatch(r"(abreast-[^-]+)-(cp311-abi3-macosx_(\d+)_0_arm64)\.whl", wheel.name)
    if not parts:
        sys.exit(f"{wheel.name} does not have the tags of an abi3 wheel for macOS on arm64.")
    release, tag, oldest_macos = parts[1], parts[2], int(parts[3])
    with zipfile.ZipFile(wheel) as archive:
        files = {
            member.filename: archive.read(member) for member in archive.infolist() if not member.is_dir()
        }
    tags = re.findall(r"^Tag: (\S+)", files[f"{release}.dist-info/WHEEL"].decode(), re.MULTILINE)
    require(tags == [tag], f"WHEEL has the tags {tags}")
    check_record(files, f"{release}.dist-info/RECORD")

    system = set(re.findall(r"[\w$]+", libsystem.read_text()))
    interpreter = MachO(python.name, python.read_bytes()).symbols(N_SECT | N_EXT)
    extension, command = (
        MachO(name, files[name]) for name in ("abreast/_native.abi3.so", f"{release}.data/scripts/abreast")
    )
    require(extension.kind in (MH_BUNDLE, MH_DYLIB), "the extension cannot be loaded")
    require("_PyInit__native" in extension.symbols(N_SECT | N_EXT), "the extension has no entry point")
    require(command.kind == MH_EXECUTE, "the command is no executable")
    check_binary(extension, oldest_macos, system | interpreter)
    check_binary(command, oldest_macos, system)


if __name__ == "__main__":
    main()
