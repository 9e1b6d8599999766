"""An async test runs on the event loop of its fixtures, inside its mode."""

import asyncio
import importlib.util
import re
import sys
import unittest

from absl.testing import absltest, parameterized

from combinations import combine, generate
from tests import suites, user_runs

SOURCE = """
import asyncio, contextvars, pytest
{imports}
from combinations import combine, generate
from strategies import runtime, strategy_combinations

MATRIX = combine(x=[1, 2], mode="graph")
USER = contextvars.ContextVar("user")

@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"

@{fixture}
async def loop():
    USER.set("from the fixture")
    yield asyncio.get_running_loop()
    assert runtime.executing_eagerly()

async def check(x, loop):
    await asyncio.sleep(0)
    assert asyncio.get_running_loop() is loop
    assert USER.get() == "from the fixture"
    assert not runtime.executing_eagerly()
    assert x == 1, "only this fails"

{mark}
@generate(MATRIX)
async def test_mark_above(x, loop):
    await check(x, loop)

@generate(MATRIX)
{mark}
async def test_mark_below(x, loop):
    await check(x, loop)

{mark}
class TestMethods:
    @generate(MATRIX)
    async def test_method(self, x, loop):
        assert isinstance(self, TestMethods)
        await check(x, loop)

{mark}
@generate([{{**row, "strategy": strategy_combinations.topology(processes=2)}} for row in MATRIX])
async def test_in_workers(x, loop):
    await check(x, loop)

@generate(MATRIX)
async def test_without_owner(x):
    await asyncio.sleep(0)
    assert x == 1, "only this fails"
"""


class EventLoopTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("strict", "pytest_asyncio", "pytest_asyncio.fixture", "@pytest.mark.asyncio", []),
        ("auto", "pytest_asyncio", "pytest.fixture", "", ["--asyncio-mode=auto"]),
        (
            "module_loop",
            "pytest_asyncio",
            "pytest_asyncio.fixture(loop_scope='module')",
            "@pytest.mark.asyncio(loop_scope='module')",
            [],
        ),
        ("anyio", "anyio", "pytest.fixture", "@pytest.mark.anyio", []),
    )
    def test_a_plugins_loop(self, package, fixture, mark, args):
        if not importlib.util.find_spec(package):
            self.skipTest(f"Needs {package}.")
        source = SOURCE.format(imports=f"import {package}", fixture=fixture, mark=mark)
        setting = ["-o", "asyncio_default_fixture_loop_scope=function"]
        strict = ["-W", "error", *setting] if importlib.util.find_spec("pytest_asyncio") else []
        # Workers are slow to start, and once is enough.
        count, only = (5, []) if mark == "@pytest.mark.asyncio" else (4, ["-k", "not in_workers"])
        args = [*args, *strict, "--tb=short", "-rf", *only]
        done = user_runs.run(source, "pytest", args, user_runs.ALL_PLUGINS)
        self.assertIn(f"\n{count} failed, {count} passed", done.output)
        self.assertEqual(re.findall("ERROR|Warning:", done.output), [], done.output)
        self.assertLen(re.findall(r"(?m)^FAILED .*x_2", done.output), count, done.output)

    @unittest.skipIf(sys.version_info < (3, 13), "loop_factory is new in Python 3.13.")
    def test_a_loop_factory(self):
        class Case(unittest.IsolatedAsyncioTestCase):
            loop_factory = asyncio.EventLoop

            async def asyncSetUp(self):
                self.loop = asyncio.get_running_loop()

            @generate(combine(x=[1, 2]))
            async def test(self, x):
                self.assertIs(asyncio.get_running_loop(), self.loop)

        self.assertEqual(suites.run(Case).counts, {"passed": 2})


if __name__ == "__main__":
    absltest.main()
