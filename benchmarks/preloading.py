"""The CPU time that a PyTorch rank spends before its first body, with and without `preload`."""

from benchmarks.harness import Contender, Workload

_FILE = """
import pathlib, time, unittest
import torch
{imports}
from strategies import strategy_combinations as fixtures

class Case(unittest.TestCase):
    @fixtures.generate(fixtures.combine(strategy=fixtures.topology(2)))
    def test(self):
        spent = time.process_time()
        pathlib.Path(f"{{torch.distributed.get_rank()}}.seconds").write_text(str(spent))

if __name__ == "__main__":
    assert unittest.main(exit=False).result.wasSuccessful()
    print("seconds:", max(float(pathlib.Path(f"{{rank}}.seconds").read_text()) for rank in (0, 1)))
"""
_LLAMA = _FILE.format(imports="from transformers import LlamaConfig, LlamaForCausalLM")

WORKLOADS = [
    Workload(
        "a rank's CPU time before its body",
        1,
        Contender("a Llama, with preload", _LLAMA, env={"COMBINATIONS_PRELOAD": "transformers"}),
        [
            Contender("plain PyTorch", _FILE.format(imports=""), goal=1 / 1.5),
            Contender("a Llama, without it", _LLAMA),
        ],
    )
]
