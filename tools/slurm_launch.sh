#!/usr/bin/env bash
# Shared by slurm_train.sh and slurm_test.sh: slurm_launch.sh SCRIPT PARTITION JOB_NAME [arguments]
set -eu
tools=$(dirname "$0")
script=$1
partition=$2
job_name=$3
shift 3
. "$tools/find_python.sh"

gpus=${GPUS:-4}
gpus_per_node=${GPUS_PER_NODE:-$((gpus < 4 ? gpus : 4))}

# SRUN_ARGS is split into words, as in MMSeg's scripts.
exec srun -p "$partition" \
    --job-name="$job_name" \
    --gres="gpu:$gpus_per_node" \
    --ntasks="$gpus" \
    --ntasks-per-node="$gpus_per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" \
    --kill-on-bad-exit=1 \
    ${SRUN_ARGS:-} \
    "$PYTHON" -u "$tools/$script" "$@" --launcher slurm
