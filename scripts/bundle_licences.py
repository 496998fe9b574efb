"""Adds to an unpacked wheel the licences of the libraries that auditwheel has copied into it.

    python scripts/bundle_licences.py CONDA_PREFIX UNPACKED_WHEEL

A package's own description cannot be trusted for this. Several name the wrong licence, or have only the text
of the GPL, which covers their programs and not their library. So `LICENCES` has what each library's sources
say, and this fails for a library that is not listed there, or whose licence's text cannot be found.
"""

from __future__ import annotations

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

HEADING = """\
The server, abreast-serve, is linked dynamically with these libraries, which are in abreast.libs and may be
replaced. They are conda-forge's builds, changed only in their names and search paths. Each one's licence is
in the folder that is named after its package, with the recipe that says where its source is and how it was
built. The licence that is named below is the library's own, and the one under which it is passed on. A folder
may also have others, for the package's programs, which are not included.
"""

# The server uses no TLS. All but the first two of these come with libmicrohttpd's link to GnuTLS.
LICENCES = {
    "jansson": "MIT",
    "libmicrohttpd": "LGPL-2.1-or-later",
    "gnutls": "LGPL-2.1-or-later",
    "gmp": "LGPL-3.0-or-later",
    "libffi": "MIT",
    "libidn2": "LGPL-3.0-or-later AND Unicode",
    "libtasn1": "LGPL-2.1-or-later",
    "libunistring": "LGPL-3.0-or-later AND Unicode",
    "nettle": "LGPL-3.0-or-later",
    "p11-kit": "BSD-3-Clause",
}
# The texts that a licence needs beside the package's own. Version 3 of the LGPL only amends the GPL.
TEXTS = {
    "LGPL-2.1-or-later": ["LGPL-2.1"],
    "LGPL-3.0-or-later": ["LGPL-3.0", "GPL-3.0"],
    "Unicode": ["Unicode"],
}
FIRST_WORDS = {
    "LGPL-2.1": "GNU LESSER GENERAL PUBLIC LICENSE Version 2.1,",
    "LGPL-3.0": "GNU LESSER GENERAL PUBLIC LICENSE Version 3,",
    "GPL-3.0": "GNU GENERAL PUBLIC LICENSE Version 3,",
}


def package_of(library: Path, packages: list[dict[str, Any]]) -> dict[str, Any]:
    original = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)  # auditwheel adds a hash
    for package in packages:
        if f"lib/{original}" in package["files"]:
            return package
    sys.exit(f"{library.name} is not from conda-forge, so its licence is unknown")


def text_of(name: str, packages: list[dict[str, Any]]) -> Path:
    """The GNU licences are the same for everyone, so any package's copy will do."""
    if name == "Unicode":
        return Path(__file__).with_name("unicode-licence.txt")
    for package in packages:
        for path in sorted(Path(package["extracted_package_dir"]).glob("info/licenses/COPYING*")):
            if " ".join(path.read_text(errors="replace").split()).startswith(FIRST_WORDS[name]):
                return path
    sys.exit(f"no package has the text of {name}")


def main(prefix: Path, wheel: Path) -> None:
    packages = [json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))]
    (metadata,) = wheel.glob("*.dist-info")
    folder = metadata / "licenses"
    lines = []
    for library in sorted(wheel.glob("*.libs/*")):
        package = package_of(library, packages)
        name, info = package["name"], Path(package["extracted_package_dir"], "info")
        if name not in LICENCES:
            sys.exit(f"find the licence of {library.name} in the sources of {name}, and add it to {__file__}")
        if not any(info.glob("licenses/*")):
            sys.exit(f"the package {name} has no licence text in {info}")
        for source, target in ("licenses", ""), ("recipe", "recipe"):
            shutil.copytree(info / source, folder / name / target, dirs_exist_ok=True)
        for licence in LICENCES[name].split(" AND "):
            for text in TEXTS.get(licence, ()):
                shutil.copyfile(text_of(text, packages), folder / name / f"{text}.txt")
        lines.append(f"{library.name}: {name} {package['version']}, {LICENCES[name]}\n")
    (folder / "BUNDLED.txt").write_text(f"{HEADING}\n{''.join(lines)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
