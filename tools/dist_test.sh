#!/usr/bin/env bash
set -eu
if [ $# -lt 3 ]; then
    echo "usage: $0 CONFIG CHECKPOINT PROCESSES [arguments of mmseg-moe test]" >&2
    exit 2
fi
config=$1 checkpoint=$2 processes=$3
shift 3
exec bash "$(dirname "$0")/launch.sh" test.py "$processes" "$config" "$checkpoint" "$@"
