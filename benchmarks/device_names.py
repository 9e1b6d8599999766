"""Parsing and merging device names, beside TensorFlow's DeviceSpec."""

from benchmarks.harness import Contender, Workload

OURS = "from device import DeviceSpec"
TENSORFLOW = "from tensorflow.python.framework.device_spec import DeviceSpecV2 as DeviceSpec"

PROGRAM = """
import os
import time

{imports}

size = int(os.environ["SIZE"])
inputs = {inputs}

def main():
    start = time.perf_counter()
    for each in inputs:
        spec = {call}
    print("seconds:", time.perf_counter() - start)
    assert spec.to_string() == {expected}, spec

main()
"""

JOBS = {
    "parse a device name seen before": {
        "size": 500_000,
        "goal": 4,
        "inputs": '[f"/job:worker/replica:0/task:{i % 8}/device:GPU:1" for i in range(size)]',
        "call": "DeviceSpec.from_string(each)",
        "expected": "each",
    },
    "parse a new device name": {
        "size": 100_000,
        "goal": 1.5,
        "inputs": '[f"/job:worker/replica:0/task:{i}/device:GPU:1" for i in range(size)]',
        "call": "DeviceSpec.from_string(each)",
        "expected": "each",
    },
    "parse a new device name, short spelling": {
        "size": 100_000,
        "goal": 1.5,
        "inputs": '[f"/job:worker/task:{i}/gpu:1" for i in range(size)]',
        "call": "DeviceSpec.from_string(each)",
        "expected": 'each.replace("gpu", "device:GPU")',
    },
    "merge two device specs": {
        "size": 500_000,
        "goal": 3,
        "inputs": (
            '[(DeviceSpec("worker", 0, i), DeviceSpec(device_type="GPU", device_index=1))'
            " for i in range(8)] * (size // 8 + 1)"
        ),
        "call": "each[0].make_merged_spec(each[1])",
        "expected": '"/job:worker/replica:0/task:7/device:GPU:1"',
    },
}


def _workload(name, size, goal, **pieces):
    return Workload(
        name,
        size,
        ours=Contender("device", PROGRAM.format(imports=OURS, **pieces)),
        peers=[Contender("TensorFlow", PROGRAM.format(imports=TENSORFLOW, **pieces), goal=goal)],
    )


WORKLOADS = [_workload(name, **job) for name, job in JOBS.items()]
