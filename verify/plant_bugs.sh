#!/bin/sh
# Usage: plant_bugs.sh harnesses/NAME.bugs BUILD MAKE
# Each line of the list is a scenario, a file under src/, and a sed script that plants a bug in a copy of that file.
# The scenario must then fail. A script that no longer matches is an error too.
set -eu
list=$1 build=$2 make=$3
planted=$build/planted/$(basename "$list" .bugs)
mkdir -p "$build/planted"

grep -v -e '^#' -e '^$' "$list" | while read -r scenario file script; do
    rm -f "$planted" "$planted.o"
    sed -z -E "$script" "../src/$file" >"$planted.c"
    if cmp -s "../src/$file" "$planted.c"; then
        echo "$list: src/$file has nothing that matches $script" >&2
        exit 1
    fi
    $make REPLACED="$file" "$planted"
    if "$planted" 2 "$scenario" >"$planted.log" 2>&1 || ! grep -q FAILED "$planted.log"; then
        echo "$list: $scenario did not catch $script" >&2
        exit 1
    fi
    sed -n "s|^$scenario: FAILED|  bug in $file caught|p" "$planted.log"
done
