#!/bin/sh
# Usage: check_model.sh models/NAME.pml SIZE FOLDER
# Checks a model's assertions and, under weak fairness, its liveness claim. Then turns on each of its `BUG_`
# switches, at the smallest size, and requires an error.
set -eu
model=$(realpath "$1") name=$(basename "$1") size=$2
mkdir -p "$3"
cd "$3"

# Usage: search OPTIMISATION SPIN-OPTION...
search() {
    optimisation=$1
    shift
    spin "$@" -a "$model" >spin.log || { cat spin.log >&2; exit 1; }
    ${CC:-cc} "$optimisation" -w -DNFAIR=3 -DNOREDUCE -o pan pan.c
    ./pan -a -f -n -m1000000 -w22 >pan.log
}

search "-O$((size > 2))" -DSIZE="$size"
if ! grep -q 'errors: 0' pan.log || grep -q -e 'too small' -e 'not completed' pan.log; then
    cat pan.log >&2
    exit 1
fi
awk -v title="$name, size $size" '/states, stored/ { states = $1 }
    /transitions \(/ { print title ": " states " states, " $1 " transitions" }' pan.log

for bug in $(grep -o 'BUG_[A-Z_]*' "$model" | sort -u); do
    search -O0 -DSIZE=2 -D"$bug"
    if ! grep -q 'errors: 1' pan.log || ! grep -E -q 'assertion violated|acceptance cycle' pan.log; then
        echo "$name did not catch $bug" >&2
        exit 1
    fi
    echo "  $bug caught: $(grep -E -o -m1 'assertion violated|acceptance cycle' pan.log)"
done
