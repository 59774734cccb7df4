#!/usr/bin/env bash
set -eu
if [ $# -lt 3 ]; then
    echo "usage: [GPUS=4] $0 PARTITION JOB_NAME CONFIG [arguments of mmseg-moe train]" >&2
    exit 2
fi
exec bash "$(dirname "$0")/slurm_launch.sh" train.py "$@"
