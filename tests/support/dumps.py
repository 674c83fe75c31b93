"""Flight recorder dumps in the form that PyTorch writes for NCCL (format 2.9)."""

import pickle

LAUNCHED = 1_758_610_505  # Unix time
FRAMES = [
    {"name": name, "filename": filename, "line": 100 + line}
    for line, (name, filename) in enumerate(
        [("all_reduce", "/opt/lib/torch/distributed/distributed_c10d.py"), *[("step", "/job/train.py")] * 15]
    )
]


def entry(group, number, name="all_reduce", finished=False, **fields):
    p2p = name.startswith(("send", "recv"))
    return {
        "frames": list(FRAMES),
        "record_id": number,
        "pg_id": group,
        "process_group": (str(group), "undefined"),
        "thread_name": "python3",
        "thread_id": "23456244340032",
        "collective_seq_id": 0 if p2p else number,
        "p2p_seq_id": number if p2p else 0,
        "op_id": number,
        "profiling_name": f"nccl:{name}",
        "time_created_ns": LAUNCHED * 10**9 + number,
        "input_sizes": [[4096, 5120]],
        "input_dtypes": ["BFloat16"],
        "output_sizes": [[4096, 5120]],
        "output_dtypes": ["BFloat16"],
        "state": "completed" if finished else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": LAUNCHED * 10**9 + number + 1 if finished else None,
        "retired": finished,
        "timeout_ms": 600_000,
        "is_p2p": p2p,
    } | fields


def document(groups, entries):
    """`groups` has the members of the rank's own groups, by their numbers."""
    status = {}
    for each in entries:
        own = status.setdefault(
            str(each["pg_id"]), {"last_started_collective": -1, "last_completed_collective": -1}
        )
        own["last_enqueued_collective"] = each["op_id"]
        if each["state"] == "completed":
            own["last_completed_collective"] = each["op_id"]
    config = {
        str(n): {"name": str(n), "desc": "undefined", "ranks": str(ranks)} for n, ranks in groups.items()
    }
    return {"version": "2.9", "pg_config": config, "pg_status": status, "entries": entries}


def write(folder, groups, entries, prefix="trace_"):
    """`groups` has all the job's groups, and `entries` those of each rank that leaves a dump."""
    folder.mkdir(exist_ok=True)
    for rank, own in entries.items():
        mine = {number: ranks for number, ranks in groups.items() if rank in ranks}
        (folder / f"{prefix}{rank}").write_bytes(pickle.dumps(document(mine, own), 2))
    return folder
