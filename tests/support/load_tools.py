"""Stand-ins for the tools of `railwatch verify`. The formats follow the print statements of DCGM 4.6,
nvbandwidth 0.8 and nccl-tests 2.19."""

import json
import shlex


def install(folder, name, text="", status=0, script=""):
    """A program that notes its arguments in NAME.arguments, runs `script`, and prints `text`."""
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.txt").write_text(text)
    path = shlex.quote(str(folder / name))
    (folder / name).write_text(
        f'#!/bin/sh\necho "$@" >> {path}.arguments\n{script}\ncat {path}.txt\nexit {status}\n'
    )
    (folder / name).chmod(0o755)


def dcgm_warning(text, error_id, category, severity):
    return {"warning": text, "error_id": error_id, "error_category": category, "error_severity": severity}


def dcgm_output(gpus=8, memory="Pass", **unlike):
    """`unlike` gives a test's result on one GPU: `pcie=(3, "Fail", warning)`."""

    def test(name, status):
        results = [
            {"entity_group": "GPU", "entity_group_id": 1, "entity_id": gpu, "status": status}
            for gpu in range(gpus)
        ]
        summary = {"status": status}
        if name in unlike:
            gpu, status, warning = unlike[name]
            summary = {"status": status, "warnings": [warning]}
            if gpu is not None:
                results[gpu] |= summary
        return {"name": name, "results": results, "test_summary": summary}

    categories = [
        {"category": "Deployment", "tests": [test("software", "Pass")]},
        {"category": "Hardware", "tests": [test("memory", memory)]},
        {"category": "Integration", "tests": [test("pcie", memory)]},
    ]
    return json.dumps({"DCGM Diagnostic": {"test_categories": categories}, "metadata": {}}, indent="\t")


def nccl_output(busbw, gpus=8, wrong=0):
    ranks = "".join(
        f"#  Rank {n:2} Group  0 Pid   4242 on    gpu-017 device {n:2} [0000:1{n}:00] NVIDIA H100 80GB HBM3\n"
        for n in range(gpus)
    )
    half = "     time   algbw   busbw  #wrong"
    rows = "".join(
        f"{size:12}  {size // 4:12}     float     sum      -1"
        + f"  31000.2  {speed / 1.75:6.2f}  {speed:6.2f}  {wrong:6}" * 2
        + "\n"
        for size, speed in ((8, 0), (2**21, 60), (2**33, busbw))
    )
    return (
        f"# nThread 1 nGpus {gpus} minBytes 8 maxBytes 8589934592\n{ranks}"
        f"#       size         count      type   redop    root{half}{half}\n{rows}"
        f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}\n"
    )


def nvbandwidth_output(addresses, to_gpu=lambda gpu: 55.0, between=lambda a, b: 390.0):
    """`addresses` are the GPUs' as sysfs spells them, in CUDA's order."""
    numbers = range(len(addresses))
    heading = "  " + "".join(f"{n:10}" for n in numbers)
    lines = ["nvbandwidth Version: v0.8", ""]
    lines += [f"Device {n}: NVIDIA H100 (0000{address[:-2]})" for n, address in enumerate(addresses)]
    lines += ["", "Running host_to_device_memcpy_ce.", "memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)"]
    lines += [heading, " 0" + "".join(f"{to_gpu(n):10.2f}" for n in numbers), ""]
    lines += ["SUM host_to_device_memcpy_ce 440.00", "", "Running device_to_device_memcpy_read_ce."]
    lines += ["memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)", heading]
    for a in numbers:
        lines.append(
            f"{a:2}" + "".join(f"{'N/A':>10}" if a == b else f"{between(a, b):10.2f}" for b in numbers)
        )
    return "\n".join([*lines, "", "SUM device_to_device_memcpy_read_ce 21840.00", ""])


def install_perftest(folder, slow="", unreachable=""):
    """`slow` and `unreachable` are shell patterns for `CLIENT-SERVER`."""
    script = f"""
for each; do
  case $each in --ib-dev=*) me=${{each#*=}};; --port=*) note=$0.${{each#*=}};; esac
done
if [ "$each" != 127.0.0.1 ]; then echo $me > $note.new; mv $note.new $note; exec sleep 600; fi
[ -e $note ] || {{ echo "Couldn't connect to 127.0.0.1"; exit 1; }}
peer=$(cat $note); rm $note; speed=390.5
case "$me-$peer" in {slow or "none"}) speed=96.2;; esac
case "$me-$peer" in $me-$me) ;; {unreachable or "none"}) echo " Failed status 12: wr_id 0"; exit 1;; esac
echo " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
echo " 65536      1490000          0.00               $speed 		   0.745"
"""
    install(folder, "ib_write_bw", script=script)
