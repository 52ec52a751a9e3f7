#!/bin/bash
# Checks and times Gander on a GPU machine that has no network and none of its libraries.
#   gpu.sh pack BUILD PYTHON_VERSION   where it was built: writes BUILD/gpu.tar.xz
#   gpu.sh run ARCHIVE                   on that machine, in a checkout; it needs PyTorch,
#                                        transformers and pytest
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

pack() {
    local programs=(gander tests/probe tests/test_gpu python/gander/libgander.so)
    mkdir "$folder/lib" "$folder/tests"
    cp -rL "$1/python" "$folder"
    for program in "${programs[@]}"; do
        cp "$1/$program" "$folder/$program"
        patchelf --force-rpath --set-rpath '$ORIGIN/lib:$ORIGIN/../lib:$ORIGIN/../../lib' "$folder/$program"
        ldd "$1/$program"
    done | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|stdc\+\+|gcc_s|resolv)\.so/ { print $3 }' |
        sort -u | xargs cp -L -t "$folder/lib"
    python3 -m pip install -q --disable-pip-version-check --root-user-action ignore --no-compile \
        --only-binary :all: --python-version "$2" --target "$folder/python" cffi
    tar -C "$folder" -c . | xz -1 -T0 >"$1/gpu.tar.xz"
}

# Adds a row to the table, and shows the output of what fails.
check() {
    local name=$1 verdict=passed
    shift
    "$@" >"$folder/log" 2>&1 || { verdict=FAILED failed=1 && tail -n 60 "$folder/log"; }
    printf '%-54s%18s\n' "$name" $verdict >>"$folder/table"
}

# The tool reports races inside cuBLAS's own kernels, and crashes if told to pass over them.
has_no_race() {
    compute-sanitizer --tool racecheck --print-limit 0 "$folder/gander" selftest --device cuda | tee "$folder/races" &&
        ! grep 'access at' "$folder/races" | grep -v 'at nvjet_'
}

run() {
    tar -C "$folder" -xf "$1"
    export GANDER_BUILD=$folder GANDER_CACHE=$folder/cache GANDER_TEST_DEVICE=cuda PYTHONPATH=$folder/python
    local failed=0 sanitizer=(compute-sanitizer --error-exitcode 1)
    check "kernels, models, greedy tokens and Python" python3 -m pytest -q -p no:cacheprovider \
        tests/test_gpu.py tests/package/test_cuda.py
    check "compute-sanitizer: memory, kernels" "${sanitizer[@]}" "$folder/gander" selftest --device cuda
    check "compute-sanitizer: races, kernels" has_no_race
    check "compute-sanitizer: barriers, kernels" "${sanitizer[@]}" --tool synccheck "$folder/gander" selftest --device cuda
    check "compute-sanitizer: memory, a model" "${sanitizer[@]}" "$folder/gander" run tests/fixture/model \
        'What is 3 + 4?' --device cuda </dev/null
    python3 -m tools.bench_gpu >"$folder/speeds" || failed=1
    cat "$folder/speeds" "$folder/table"
    return $failed
}

case ${1:-} in
pack | run) "$@" ;;
*) sed -n '3,5s/^# *//p' "$0" >&2 && exit 2 ;;
esac
