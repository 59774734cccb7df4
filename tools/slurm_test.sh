#!/usr/bin/env bash
set -eu
if [ $# -lt 4 ]; then
    echo "usage: [GPUS=4] $0 PARTITION JOB_NAME CONFIG CHECKPOINT [arguments of mmseg-moe test]" >&2
    exit 2
fi
exec bash "$(dirname "$0")/slurm_launch.sh" test.py "$@"
