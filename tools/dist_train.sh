#!/usr/bin/env bash
set -eu
if [ $# -lt 2 ]; then
    echo "usage: $0 CONFIG PROCESSES [arguments of mmseg-moe train]" >&2
    exit 2
fi
config=$1 processes=$2
shift 2
exec bash "$(dirname "$0")/launch.sh" train.py "$processes" "$config" "$@"
