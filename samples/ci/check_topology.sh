#!/usr/bin/env bash
# Export a model, and compare it with the export that the repository keeps.
#   check_topology.sh MODEL EXPECTED.xml OUT_FOLDER
# Exits like diff: 0 if they are the same, 1 if they differ, 2 on an error.
set -u
model=$1 expected=$2 out=$3

mkdir -p "$out" || exit 2
netron-export "$model" -o "$out/model.netron.xml" || exit 2
netron-export diff "$expected" "$out/model.netron.xml" --format markdown -o "$out/diff.xml" \
    >> "${GITHUB_STEP_SUMMARY:-/dev/stdout}"
