#!/usr/bin/env bash
# Shared by dist_train.sh and dist_test.sh: launch.sh SCRIPT PROCESSES [arguments]
set -eu
tools=$(dirname "$0")
script=$1
processes=$2
shift 2
. "$tools/find_python.sh"

exec "$PYTHON" -m mmseg_moe_entry.torchrun \
    --nnodes="${NNODES:-1}" \
    --node_rank="${NODE_RANK:-0}" \
    --master_addr="${MASTER_ADDR:-127.0.0.1}" \
    --master_port="${PORT:-29500}" \
    --nproc_per_node="$processes" \
    "$tools/$script" "$@" --launcher pytorch
