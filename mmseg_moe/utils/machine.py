"""What this process may use of the machine."""

import os

import torch

CORES_VARIABLE = "LOKY_MAX_CPU_COUNT"  # joblib's limit on the count


def available_cores() -> int:
    """This process's share of the cores that its job has, in a container or under a scheduler."""
    import joblib  # slow to import, and a head alone has no use for it

    cores = joblib.cpu_count()  # it honours the affinity mask and a cgroup's quota
    if "LOCAL_WORLD_SIZE" in os.environ:  # torchrun's processes share all of them
        share = cores // int(os.environ["LOCAL_WORLD_SIZE"])
    elif "SLURM_CPUS_PER_TASK" in os.environ:
        share = int(os.environ["SLURM_CPUS_PER_TASK"])
    else:  # mpirun may have bound each process to its share already
        share = (os.cpu_count() or 1) // int(os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
    return max(1, min(cores, share))


def synchronize(device_type: str) -> None:
    """Wait until a GPU of any make has done its work, as a timer must."""
    if device_type != "cpu":
        getattr(torch, device_type).synchronize()
