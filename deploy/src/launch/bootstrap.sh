# shellcheck shell=sh
# Runs on a host, from ssh's standard input, and turns into the agent. All that varies is read as
# data. The launcher sends nothing ahead of a request, so no program here can read too far.
say() { printf '\n@rankwire %s\n' "$*"; }
IFS= read -r cache
IFS= read -r binary
read -r key size
case $cache in \~ | \~/*) cache=$HOME${cache#?} ;; esac
case $binary in \~/*) binary=$HOME${binary#?} ;; esac

if [ -z "$binary" ]; then
    say store
    folder=$cache/$key
    binary=$folder/rankwire
    [ -d "$folder" ] || (umask 077 && mkdir -p "$folder") || exit
    # shellcheck disable=SC3067 # Every shell on Linux has -O.
    [ -O "$cache" ] || { echo "$cache belongs to another user" >&2 && exit 1; }
    whole() { [ -f "$1" ] && [ "$(wc -c <"$1")" -eq "$size" ]; }
    if ! whole "$binary"; then
        part=$(mktemp "$folder/part.XXXXXX") || exit
        trap 'rm -f "$part"' EXIT
        trap exit HUP PIPE TERM
        say send "$(uname -sm)"
        head -c "$size" >"$part" && whole "$part" && chmod 500 "$part" || exit
        # The first copy stays: on NFS, replacing a file breaks the hosts that are running it.
        ln "$part" "$binary" 2>/dev/null || whole "$binary" || mv -f "$part" "$binary" || exit
        rm -f "$part"
    fi
    touch "$folder"
fi
say run
exec "$binary" agent -- "$cache"
