#!/bin/bash
# Times `rankwire sort` beside other sorts, whole commands taking turns, and checks that all write
# the same bytes. Prints one JSON line for each run.
#
#   compare-sort.sh [CASE...] [TOOL...]
#
# Cases (default: the first three)
#   random, urls, skewed   LINE_COUNT lines of make_lines.c
#   logs                   5/8 x LINE_COUNT lines of tab-separated logs, which start with a timestamp
#   number, two-keys       the same by a numeric key, and by two text keys
#   gzip                   the same from a .gz into a .gz; GNU sort is between zcat and gzip
#   text                   the file TEXT; by default the sources that Cargo has downloaded
#   spill                  5 x LINE_COUNT random lines on disk, with 512 MiB of memory in all
# Tools (default: all that apply and are installed)
#   rankwire, gnu-sort, mpi-sort, duckdb (the Python package), cp
#
# Variables
#   RANKWIRE     the binary (default: a fresh release build)
#   RANKS        ranks for rankwire and mpi-sort (8; always 4 for spill)
#   LINE_COUNT   lines of input (8000000)
#   ROUNDS       runs of each tool (3)
#   DATA         a folder that keeps the inputs for the next call (default: a new one in /dev/shm,
#                or in /var/tmp for spill, removed afterwards)
#   PYTHON       the interpreter that has duckdb (python3)
set -euo pipefail
export LC_ALL=C
peers=$(dirname "$(realpath "$0")")
ranks=${RANKS:-8} count=${LINE_COUNT:-8000000} rounds=${ROUNDS:-3} python=${PYTHON:-python3}

cases=() tools=()
for word in "$@"; do
    case $word in
        random | urls | skewed | logs | number | two-keys | gzip | text | spill) cases+=("$word") ;;
        rankwire | gnu-sort | mpi-sort | duckdb | cp) tools+=("$word") ;;
        *) sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2 ;;
    esac
done
((${#cases[@]})) || cases=(random urls skewed)
if ((!${#tools[@]})); then
    tools=(rankwire gnu-sort cp)
    if command -v mpicc >/dev/null; then tools+=(mpi-sort); else echo "no mpicc: leaving out mpi-sort" >&2; fi
    if "$python" -c 'import duckdb' 2>/dev/null; then tools+=(duckdb); else echo "no duckdb: leaving it out" >&2; fi
fi

disk=$(mktemp -d -p /var/tmp) memory=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$disk" "$memory"' EXIT
cc -O2 -o "$disk/make_lines" "$peers/make_lines.c"
if [[ " ${tools[*]} " == *" mpi-sort "* ]]; then
    mpicc -O3 -march=native -o "$disk/mpi_sort" "$peers/mpi_sort.c"
fi
if [[ -z ${RANKWIRE:-} ]]; then
    cargo build --quiet --release --manifest-path "$peers/../../Cargo.toml" --bin rankwire
    RANKWIRE=${CARGO_TARGET_DIR:-$peers/../../target}/release/rankwire
fi

make_input() {
    case $1 in
        spill) "$disk/make_lines" random $((5 * count)) ;;
        logs | number | two-keys) "$disk/make_lines" logs $((5 * count / 8)) ;;
        gzip) make_input logs | gzip ;;
        # mpi_sort.c needs the final newline.
        text) if [[ ${TEXT:-} ]]; then awk 1 <"$TEXT"; else sources; fi ;;
        *) "$disk/make_lines" "$1" "$count" ;;
    esac
}

# DuckDB would take a carriage return for the end of a line.
sources() {
    find "${CARGO_HOME:-$HOME/.cargo}/registry/src" -type f -regex '.*\.\(rs\|md\|c\|h\|toml\)' -print0 |
        sort -z | xargs -0 awk 1 | tr -d '\r'
}

# Each line is one column: its delimiter is a byte that text does not hold.
duck="
import duckdb, sys
plain = dict(header=False, sep='\x01', quotechar='', escapechar='')
duckdb.execute('SET enable_progress_bar = false')
lines = duckdb.read_csv(sys.argv[1], columns={'line': 'VARCHAR'}, auto_detect=False, **plain)
lines.order('line NULLS FIRST').write_csv(sys.argv[2], **plain)"

run() {
    local keys=()
    case $1 in
        number) keys=(-t $'\t' -k '5,5n') ;;
        two-keys) keys=(-t $'\t' -k '2,2' -k '6,6') ;;
    esac
    case $1/$2 in
        spill/rankwire) "$RANKWIRE" sort -n 4 --memory 128M -T "$disk" "$3" -o "$4" ;;
        spill/gnu-sort) sort --parallel="$(nproc)" -S 512M -T "$disk" "$3" -o "$4" ;;
        gzip/gnu-sort) zcat "$3" | sort --parallel="$(nproc)" -S 50% | gzip >"$4" ;;
        */rankwire) "$RANKWIRE" sort -n "$ranks" "${keys[@]}" "$3" -o "$4" ;;
        */gnu-sort) sort --parallel="$(nproc)" -S 50% "${keys[@]}" "$3" -o "$4" ;;
        */mpi-sort)
            mpirun --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader \
                -n "$ranks" "$disk/mpi_sort" "$3" "$4"
            ;;
        */duckdb) "$python" -c "$duck" "$3" "$4" ;;
        */cp) cp --reflink=never "$3" "$4" ;;
    esac
}

for case in "${cases[@]}"; do
    if [[ $case == spill ]]; then folder=$disk; else folder=$memory; fi
    folder=${DATA:-$folder}
    input=$folder/$case-$count output=$folder/sorted-$$
    if [[ $case == gzip ]]; then output+=.gz; fi
    if [[ ! -e $input || $case == text ]]; then
        make_input "$case" >"$input.part"
        mv "$input.part" "$input"
    fi
    expected=
    for ((round = 0; round < rounds; round++)); do
        for tool in "${tools[@]}"; do
            # These two cannot be held to a bound on memory, and are given no keys and no gzip.
            if [[ $case == spill && $tool =~ mpi-sort|duckdb ]]; then continue; fi
            if [[ $case =~ number|two-keys|gzip && $tool =~ mpi-sort|duckdb ]]; then continue; fi
            start=${EPOCHREALTIME/./}
            run "$case" "$tool" "$input" "$output" </dev/null >&2
            micros=$((${EPOCHREALTIME/./} - start))
            if [[ $tool != cp ]]; then
                sum=$(if [[ $case == gzip ]]; then zcat "$output" | cksum; else cksum <"$output"; fi)
                if [[ $sum != "${expected:=$sum}" ]]; then
                    echo "$tool sorted $case differently from the run before it" >&2
                    exit 1
                fi
            fi
            if [[ $case == gzip ]]; then echo "$tool wrote $(stat -c %s "$output") bytes" >&2; fi
            rm "$output"
            printf '{"workload":"sort","case":"%s","tool":"%s","seconds":%d.%03d}\n' \
                "$case" "$tool" $((micros / 1000000)) $((micros / 1000 % 1000))
        done
    done
    [[ ${DATA:-} ]] || rm "$input"
done
