"""Building and running a large matrix of plain values, beside absl, TensorFlow and pytest."""

from benchmarks.harness import PROGRAM, Contender, Workload

_AXES = """
import itertools, os, time
SIZE = int(os.environ["SIZE"])
axes = dict(a=list(range(SIZE // 200)), b=[f"v{i}x" for i in range(20)], c=list(range(10)))
"""
_IMPORTS = {
    "ours": "import combinations",
    "tensorflow": "from tensorflow.python.distribute import combinations",
    "absl": "",
}
_GENERATE = "combinations.generate(combinations.combine(**axes))"
_NAMED_PARAMETERS = """parameterized.named_parameters(
        dict(testcase_name=f"_test_a_{a}_b_{b}_c_{c}", a=a, b=b, c=c)
        for a, b, c in itertools.product(*axes.values()))"""
_CLASS = """
import io, unittest
from absl import flags
from absl.testing import parameterized
{imports}
flags.FLAGS.mark_as_parsed()
start = time.perf_counter()
class Case(parameterized.TestCase):
    @{decorator}
    def test(self, a, b, c):
        pass
build = time.perf_counter() - start
suite = unittest.defaultTestLoader.loadTestsFromTestCase(Case)
assert suite.countTestCases() == SIZE
"""
_TIMED = {
    "build": "print('seconds:', build)",
    "run": """
start = time.perf_counter()
result = unittest.TextTestRunner(io.StringIO()).run(suite)
print('seconds:', time.perf_counter() - start)
assert result.wasSuccessful() and not result.skipped
""",
}


def _program(who: str, timed: str) -> str:
    decorator = _NAMED_PARAMETERS if who == "absl" else _GENERATE
    return _AXES + _CLASS.format(imports=_IMPORTS[who], decorator=decorator) + _TIMED[timed]


def _under_pytest(name: str, imports: str, decorator: str) -> Contender:
    source = f"{_AXES}import {imports}\n@{decorator}\ndef test(a, b, c): pass\n"
    return Contender(name, source, args=["-m", "pytest", "-q", "-p", "no:cacheprovider", PROGRAM])


WORKLOADS = [
    *(
        Workload(
            f"{timed} cases",
            20_000,
            Contender("generate", _program("ours", timed)),
            [
                Contender("bare named_parameters", _program("absl", timed), goal=1 / 2),
                Contender("TensorFlow's generate", _program("tensorflow", timed)),
            ],
        )
        for timed in _TIMED
    ),
    Workload(
        "a function's cases under pytest",
        1_000,
        _under_pytest("generate", "combinations", _GENERATE),
        [
            _under_pytest(
                "pytest.mark.parametrize",
                "pytest",
                "pytest.mark.parametrize('a,b,c', [*itertools.product(*axes.values())])",
            )
        ],
    ),
]
