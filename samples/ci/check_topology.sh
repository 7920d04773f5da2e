#!/usr/bin/env bash
# Hold a model, or a folder of them, against rules and against the export that the repository keeps.
#   check_topology.sh MODEL EXPECTED OUT_FOLDER RULE...
# Exits with 0 if all is well, 1 if a rule is broken or the model has changed, 2 on an error.
set -u
model=$1 expected=$2 out=$3
shift 3
report=${GITHUB_STEP_SUMMARY:-/dev/stdout}

mkdir -p "$out" || exit 2
netron-export "$model" -o "$out/model.html" || exit 2
netron-export "$model" -o "$out/$(basename "$expected")" || exit 2

netron-export check "$model" "$@" --format markdown >> "$report"
checked=$?
echo >> "$report"
netron-export diff "$expected" "$model" --format markdown -o "$out/diff.html" >> "$report"
compared=$?
exit $((checked > compared ? checked : compared))
