#!/bin/bash
# Stands in for the toolkit's program of the same name, and runs it only once for each input.
# TOOLKIT_BIN has the real one. STORE keeps its results: what it printed, and the folder of its `-o` file.
set -euo pipefail
tool=$TOOLKIT_BIN/${0##*/} folder= previous=
for argument; do
    if [[ $previous == -o ]]; then folder=${argument%/*}; fi
    # What this prints names the scratch folder.
    if [[ $argument == --dryrun ]]; then exec "$tool" "$@"; fi
    previous=$argument
done

key=$(for argument in "$tool" "$@"; do
    if [[ -f $argument && $argument != "$tool" ]]; then cat "$argument"; fi
    # A scratch folder has a new name each time.
    if [[ $argument == "$SCRATCH"/* ]]; then argument=${argument#"$SCRATCH"/}/; argument=${argument#*/}; fi
    echo "$argument"
done | sha256sum)
entry=$STORE/${key%% *}

if [[ -d $entry ]]; then
    if [[ $folder ]]; then tar -xzmf "$entry/folder.tgz" -C "$folder"; fi
else
    new=$(mktemp -d "$entry.XXXXXX")
    trap 'rm -rf "$new"' EXIT
    "$tool" "$@" >"$new/stdout" 2>"$new/stderr" || { status=$?; cat "$new/stderr" >&2; exit $status; }
    if [[ $folder ]]; then tar -cf "$new/folder.tgz" -I 'gzip -1' -C "$folder" .; fi
    # Another run may have got there first.
    mv -T "$new" "$entry" 2>/dev/null || true
fi
cat "$entry/stderr" >&2
exec cat "$entry/stdout"
