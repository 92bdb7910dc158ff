#!/usr/bin/env bash
# Run the tests and the benchmarks on a GPU, with jaxpost[cuda,test,bench] installed.
# Name stages to run only those: tests, bench, peers.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # several processes and libraries share the card

"$python" -m jaxpost fit - --model poisson --y y --device gpu <<<$'y\n1' >/dev/null || exit

tests() { "$python" -m pytest -q -n 8 --dist worksteal; }

bench() {
    "$python" -m jaxpost bench --device gpu:0 --size 1e6 --repeats 3 \
        --workload draws-on-device,quantiles,fisher,custom,sweep
}

peers() {
    local rows=(custom)
    for library in cupy torch; do
        "$python" -c "import $library" 2>/dev/null && rows+=("$library-draws")
    done
    "$python" -m bench --device gpu:0 "${rows[@]}"
}

stages=("$@")
[ $# -gt 0 ] || stages=(tests bench peers)
failed=0
for stage in "${stages[@]}"; do
    case $stage in
        tests | bench | peers) "$stage" || failed=1 ;;
        *) echo "The stages are tests, bench and peers, not $stage." >&2; exit 2 ;;
    esac
done
exit "$failed"
