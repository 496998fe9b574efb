"""The public interface against its record, and planted changes that the check must tell apart."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("pycparser")
ROOT = Path(__file__).parents[2]
RECORD = "tests/package/abi.txt"

SAMPLE = """
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define AB_BINS 7
#define AB_TWICE(x) (2 * (x))
typedef int64_t ab_time;
typedef enum ab_mode { AB_FAST, AB_SLOW } ab_mode;
typedef void ab_callback(void *context);
typedef struct ab_pair { const char *name; double value; } ab_pair;
typedef struct ab_options { size_t size; int lanes; uint8_t reserved[4]; bool last; } ab_options;
extern int ab_open(const ab_options *options, ab_mode mode);
extern void ab_close(void);
"""

# What to replace, with what, and the complaint.
BREAKS = [
    ("extern void ab_close(void);", "", "function ab_close is gone"),
    ("int ab_open", "long ab_open", "function ab_open was"),
    (", ab_mode mode", "", "function ab_open was"),
    ("void *context", "void", "type ab_callback was"),
    ("int64_t ab_time", "uint64_t ab_time", "type ab_time was"),
    ("AB_FAST,", "AB_FAST, AB_MEDIUM,", "constant AB_SLOW was `1`, and is now `2`"),
    ("AB_BINS 7", "AB_BINS 8", "constant AB_BINS was"),
    ("AB_TWICE", "AB_DOUBLE", "macro AB_TWICE is gone"),
    ("double value", "int64_t value", "field ab_pair.value was"),
    ("int lanes;", "int more, lanes;", "field ab_options.lanes was"),
    ("double value;", "double value, more;", "struct ab_pair was"),
    ("struct ab_pair", "struct __attribute__((aligned(64))) ab_pair", "struct ab_pair was"),
    ("bool last;", "bool last, in_padding;", "field ab_options.in_padding lies neither"),
]
ADDITIONS = [
    ("AB_SLOW", "AB_SLOW, AB_SLOWER"),
    ("bool last;", "bool last; uint64_t more;"),
    ("uint8_t reserved[4];", "bool flag; uint8_t reserved[3];"),
    ("ab_mode mode", "ab_mode renamed"),
    ("extern void ab_close(void);", "extern void ab_close(void);\nextern void ab_flush(ab_pair *pair);"),
]


def check(source, library, *flags, status):
    line = [sys.executable, ROOT / "scripts/abi.py", library, "--source", source, *flags]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == status and not result.stderr, result.stdout + result.stderr
    return result.stdout


def write_sample(tree, *changes, rename=str):
    """Gives a library that exports each function of the changed sample, under the name from `rename`."""
    header = SAMPLE
    for old, new in changes:
        assert header.count(old) == 1
        header = header.replace(old, new)
    (tree / "include/abreast/sample.h").write_text(header)
    source = "".join(f"void {rename(name)}(void) {{}}\n" for name in re.findall(r"extern \w+ (\w+)", header))
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tree / "lib.so"], input=source.encode(), check=True)
    return tree / "lib.so"


@pytest.fixture(scope="module")
def recorded_sample(tmp_path_factory):
    tree = tmp_path_factory.mktemp("sample")
    (tree / "include/abreast").mkdir(parents=True)
    (tree / RECORD).parent.mkdir(parents=True)
    (tree / RECORD).touch()
    check(tree, write_sample(tree), "--record", status=0)
    return tree


@pytest.fixture
def tree(recorded_sample, tmp_path):
    return shutil.copytree(recorded_sample, tmp_path / "tree")


def test_the_library_keeps_its_recorded_interface(build_directory):
    assert "compatible" in check(ROOT, build_directory / "libabreast.so", status=0)


def test_the_record_covers_the_real_headers(build_directory, tree):
    shutil.copy(ROOT / RECORD, tree / RECORD)
    report = check(tree, build_directory / "libabreast.so", status=1)
    assert all(f"{name} is gone" in report for name in ("ab_model_run", "AB_CLOSED", "ab_stats.requests"))


@pytest.mark.parametrize("old, new, complaint", BREAKS, ids=[case[2] for case in BREAKS])
def test_a_break_fails_and_cannot_be_recorded(tree, recorded_sample, old, new, complaint):
    assert complaint in check(tree, write_sample(tree, (old, new)), "--record", status=1)
    assert (tree / RECORD).read_text() == (recorded_sample / RECORD).read_text()


def test_the_exports_must_match_the_headers(tree):
    report = check(tree, write_sample(tree, rename=lambda name: name.replace("close", "inner")), status=1)
    assert "ab_close is declared but not exported" in report and "ab_inner is exported but not" in report


def test_additions_pass_and_are_protected_once_recorded(tree):
    library = write_sample(tree, *ADDITIONS)
    assert "would protect" in check(tree, library, status=0)
    check(tree, library, "--record", status=0)
    assert "function ab_flush is gone" in check(tree, write_sample(tree), status=1)
