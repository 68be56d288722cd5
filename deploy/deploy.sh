#!/bin/sh
# Builds rankwire, checks the cluster, and runs a command on it.
#
#   deploy/deploy.sh                       sort eight million generated lines
#   deploy/deploy.sh sort FILE -o OUT      any other rankwire command
#   deploy/deploy.sh run ./program
#
# CONFIG names the cluster's file (default: cluster8.toml beside this script).
# RANKWIRE names a binary to use instead of building one.
set -eu
here=$(dirname "$0")
config=${CONFIG:-$here/cluster8.toml}

if [ -z "${RANKWIRE:-}" ]; then
    target=${CARGO_TARGET_DIR:-$here/../target}
    cargo build --locked --release --bin rankwire --manifest-path "$here/../Cargo.toml" \
        --target-dir "$target"
    RANKWIRE=$target/release/rankwire
fi

"$RANKWIRE" check --config "$config" >&2

[ $# -gt 0 ] || set -- sort --generate 8000000 --stats -o /dev/null
command=$1
shift
exec "$RANKWIRE" "$command" --config "$config" "$@"
