"""Where a pytest fixture runs when its test is in workers, and what the test then sees."""

from absl.testing import absltest

from tests.test_combinations.test_parity import runs

TOOLS = """
import os, pathlib, random, socket, tempfile, threading, unittest
from unittest import mock
import numpy as np, pytest
from combinations import multi_process_runner, shared_tempdir
import library

def assert_same_in_all(value):
    pathlib.Path(shared_tempdir(), str(process_index())).write_text(repr(value))
    multi_process_runner.get_barrier().wait()
    assert len({path.read_text() for path in pathlib.Path(shared_tempdir()).iterdir()}) == 1

def count(name):
    with open(os.path.join(os.environ["SCRATCH"], name), "a") as file:
        file.write("x")

def counted(name):
    return len(pathlib.Path(os.environ["SCRATCH"], name).read_text())
"""
LIBRARY = """
MODE, EVENTS = "plain", []
def answer(): return 42
def switch(to):
    global MODE
    MODE = to

class Settings:
    is_strict = False
    def tighten(self): self.is_strict = True

SETTINGS = Settings()
"""
CONFTEST = """
def pytest_collection_modifyitems(items):
    for item in items:
        if "added_by" in item.name:
            item.fixturenames.insert(0, "added")
"""

SCENARIOS = """
from combinations import once

@pytest.fixture
@once
def batch():
    count("batch")
    return np.random.rand(3)

@two
def test_random_data(batch, tmp_path):
    assert_same_in_all((batch, tmp_path))
    assert counted("batch") == 1

@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(0)
        yield listening
        listening.accept()[0].close()  # It raises if the test never called.

@pytest.fixture
@once
def port(server): return server.getsockname()[1]

@two
def test_one_server(port):
    assert_same_in_all(port)
    socket.create_connection(("127.0.0.1", port)).close()

@pytest.fixture(scope="session")
@once
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]

@pytest.fixture
def fixed_server(free_port):
    with socket.create_server(("127.0.0.1", free_port)) as listening:
        yield listening

@pytest.fixture
@once
def address(fixed_server): return fixed_server.getsockname()

@two
def test_a_server_that_can_start_only_once(address): socket.create_connection(address).close()

@pytest.fixture
@once
def folder():
    with tempfile.TemporaryDirectory() as name:
        yield name

@two
def test_temporary_directory(folder): assert_same_in_all((folder, os.listdir(folder)))

@pytest.fixture
@once
def token(monkeypatch): monkeypatch.setenv("TOKEN", os.urandom(8).hex())

@pytest.mark.usefixtures("token")
@two
def test_variable(): assert_same_in_all(os.environ["TOKEN"])

@pytest.fixture
@once
def ranks(): return multi_process_runner.run(
    lambda: count("task"), multi_process_runner.create_cluster_spec(num_workers=2)
).return_value or None

@two
def test_runner_in_a_fixture(ranks): assert counted("task") == 2

@pytest.mark.parametrize("number", [random.random(), random.random()])
@two
def test_random_parameter(number): assert_same_in_all(number)

@pytest.fixture
@once
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("WEIGHTS", str(tmp_path / "weights.npy"))
    np.save(os.environ["WEIGHTS"], np.random.rand(3))
    with open(tmp_path / "log", "a") as log:
        log.write("saved")
    yield np.load(os.environ["WEIGHTS"])

@pytest.fixture
@once
def collected(tmp_path, monkeypatch):
    yield
    assert (tmp_path / "log").exists()
    (tmp_path / "log").rename(tmp_path / "old log")

@two
def test_files_match_the_value(saved, collected, tmp_path):
    assert (np.load(os.environ["WEIGHTS"]) == saved).all()
    assert (tmp_path / "log").read_text() == "saved"

@pytest.fixture(scope="module", params=[1, 2])
def settings(request):
    library.SIZE = request.param
    given = {"size": request.param}
    yield given
    assert given["size"] == request.param

@two
def test_wide_fixture_with_parameters(settings): pass

class TestTeardownThatAPeerWaitsFor:
    def teardown_method(self):
        if not combinations.in_main_process() and not is_last():
            multi_process_runner.get_barrier().wait()

    @two
    def test_waits_for_a_teardown(self):
        if is_last():
            multi_process_runner.get_barrier().wait()

@pytest.fixture
def patched():
    with mock.patch("library.answer", lambda: 0):
        yield 0

@both
def test_patch_that_gives_data(patched): assert library.answer() == 42

@pytest.fixture
def mode(request):
    library.switch("fast")
    request.addfinalizer(lambda: library.switch("plain"))
    return "fast"

@both
def test_setting_made_by_a_call(mode): assert library.MODE == "plain"

@pytest.fixture
def seed():
    np.random.seed(7)
    return 7

@both
def test_seed(seed): assert np.random.rand() == np.random.RandomState(seed).rand()

class SelfTest(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def choose(self): self.impl = lambda: 0

    @both
    def test_attribute_of_self(self): self.assertEqual(self.impl(), 42)

@pytest.fixture
def errors():
    found = []
    yield found
    assert not found

@both
def test_list_at_teardown(errors): errors += [ValueError("noticed")] * is_last()

@pytest.fixture
def inputs():
    array = np.zeros(2)
    yield array
    assert not array.any(), "changed in place"

@both
def test_array_at_teardown(inputs): inputs[0] = is_last()

SETTINGS = {}

@pytest.fixture
def aliased():
    settings = SETTINGS
    settings["on"] = True
    return 1

@both
def test_setting_made_through_an_alias(aliased): assert SETTINGS.pop("on")

@pytest.fixture
def frozen(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 5.0)
    monkeypatch.setattr("time.sleep", lambda seconds: None)

@both
def test_frozen_clock(frozen):
    assert is_last() or threading.Event().wait()
    assert False, "told"

@pytest.fixture
def spy():
    called = mock.Mock()
    yield called
    called.assert_called_once()

@both
def test_live_object_checked_at_teardown(spy): spy()

@both
def test_live_object_that_was_not_used(spy): pass

@pytest.fixture(scope="session")
def model():
    count(f"model in {os.getpid()}")
    return threading.Lock()

@generate(combine(num_workers=[1, 2], step=[1, 2]))
def test_session_model(model, step): assert counted(f"model in {os.getpid()}") == 1

@pytest.fixture
def doubled(size): return size * 2

@generate(combine(num_workers=[1, 2], size=3))
def test_key(doubled, size): assert doubled == 6

@pytest.fixture
def replicas(strategy): return strategy, strategy.num_replicas_in_sync

from strategies.strategy_combinations import topology

@generate(combine(strategy=[topology(1), topology(3)]))
def test_strategy_key(replicas, strategy): assert replicas == (strategy, process_count())

@pytest.fixture
def rank(): return process_index()

@both
def test_fixture_that_asks_its_rank(rank): assert rank == process_index()

@pytest.fixture
@combinations.per_worker
def pid(): return os.getpid()

@both
def test_per_worker(pid): assert pid == os.getpid()

@combinations.once
@pytest.fixture
def prepared(monkeypatch): count(f"prepared {os.environ['PYTEST_CURRENT_TEST'][-12:]}")

@two
def test_once(prepared): assert counted("prepared s_2] (setup)") == 1

@pytest.fixture
def barrier(): multi_process_runner.get_barrier().wait()

@two
def test_fixture_that_works_only_in_workers(barrier): pass

@pytest.fixture
def broken(): raise KeyError("everywhere")

@both
def test_broken_fixture(broken): pass

@pytest.fixture
def absent(): pytest.skip("not here")

@both
def test_fixture_that_skips(absent): pass

@pytest.fixture
def exclusive(): assert process_index() == 0

@two
def test_fixture_that_raises_in_one_rank(exclusive): pass

@pytest.fixture
def strict(tmp_path):
    with np.errstate(all="ignore"):
        yield

@both
def test_setting_made_by_a_with(strict): assert np.geterr()["divide"] == "ignore"

@pytest.fixture
def events(): return library.EVENTS

@both
def test_fixture_that_gives_a_global(events): assert events is library.EVENTS

@pytest.fixture
def noise(): return np.random.rand(2)

@two
def test_values_that_differ(noise, seed): assert_same_in_all(noise)

@pytest.fixture
def pathless(monkeypatch):
    monkeypatch.delenv("PATH")
    monkeypatch.setattr(library, "MODE", "pathless")

@both
def test_removed_variable(pathless): assert "PATH" not in os.environ and library.MODE == "pathless"

@pytest.fixture
def tight():
    library.SETTINGS.tighten()
    return 1

@both
def test_setting_made_by_a_method(tight): assert library.SETTINGS.is_strict

STRAYS = {}

@pytest.fixture
def finalized(request, tmp_path):
    def leave(): assert not STRAYS.pop("final", None), "finalized"
    request.addfinalizer(leave)

@pytest.fixture
def no_strays(tmp_path):
    yield
    assert not STRAYS.pop("left", None), "stray"

@pytest.fixture
def longer_path(monkeypatch):
    monkeypatch.setenv("PATH", "tools", prepend=os.pathsep)
    yield
    assert not STRAYS.pop("tool", None), "tool"

@both
def test_teardowns_that_count_in_workers(no_strays, finalized, longer_path, spy):
    STRAYS.update(left=True, tool=True, final=True)

@pytest.fixture(autouse=True)
@combinations.per_worker
def marked_for_ranks(request):
    assert not combinations.in_main_process() or "workers_2" not in request.node.name

@pytest.fixture
def never_here(request):
    assert not combinations.in_main_process() or "workers_2" not in request.node.name

@pytest.fixture
def database(tmp_path): return tmp_path / "x.db"

@two
def test_own_folder_if_only_fixtures_ask(never_here, database): database.touch(exist_ok=False)

@two
def test_one_folder_if_the_test_asks(database, tmpdir): assert_same_in_all((database, tmpdir))

@two
def test_one_folder_if_the_body_asks(request):
    folder = request.getfixturevalue("tmp_path")
    (folder / str(process_index())).touch()
    multi_process_runner.get_barrier().wait()
    assert len(os.listdir(folder)) == 2

@pytest.fixture
def loader(num_workers): return num_workers

@generate(combine(num_workers=3))
def test_cluster_key_that_a_fixture_takes(loader): assert (loader, process_count()) == (3, 1)

@pytest.fixture
@once
def lock(): return threading.Lock()

@two
def test_once_that_cannot_be_sent(lock): pass

@pytest.fixture
@once
def size_of(replicas): return replicas[1]

@generate(combine(strategy=topology(2)))
def test_once_that_needs_the_strategy(size_of): pass

@two
def test_once_that_is_not_foreseen(request): request.getfixturevalue("batch")

@pytest.fixture
@once
def pair(): return (w := [1]), {"w": w}

@pytest.fixture
@once
def first(pair): return pair[0]

@two
def test_once_values_keep_their_aliases(pair, first): assert first is pair[1]["w"]

@pytest.fixture(scope="module")
@once
def service():
    count("service")
    yield os.getpid()
    assert counted("client closed") == counted("client")

@pytest.fixture(scope="module")
def client(service):
    count("client")
    yield service
    count("client closed")

@two
def test_wide_once_a(client): assert False, "replaces the workers"

@two
def test_wide_once_b(client): assert (counted("service"), counted("client")) == (1, 4)

@pytest.fixture(scope="module")
def longer(): os.environ["LONGER"] = os.environ.get("LONGER", "") + "x"

@generate(combine(num_workers=[1, 2], step=[1, 2]))
def test_wide_variable_is_set_once(longer, step): assert os.environ["LONGER"] == "x"

@pytest.fixture
def impatient(monkeypatch): monkeypatch.setenv("COMBINATIONS_TIMEOUT", "7")

@two
def test_option_set_in_a_rank(impatient): pass

@pytest.fixture(scope="class")
def lenient(): os.environ["CHECKS"] = "lenient"

@pytest.fixture
@once
def checks(lenient, monkeypatch): monkeypatch.setenv("CHECKS", "strict")

@two
def test_once_sets_a_variable_in_its_turn(lenient, checks): assert os.environ["CHECKS"] == "strict"

class TestSandbox:
    @pytest.fixture(autouse=True)
    def sandbox(self, tmp_path, monkeypatch): monkeypatch.chdir(tmp_path)

    @pytest.fixture
    @once
    def listing(self): return os.listdir()

    @two
    def test_once_stays_in_an_autouse_sandbox(self, listing): assert listing == []

@pytest.fixture
def added(): raise KeyError("added by a hook")

@both
def test_fixture_added_by_a_plugin(): pass

class TestOverriding:
    @pytest.fixture
    def batch(self, batch): return batch + process_index()

    @two
    def test_overridden_once(self, batch): assert_same_in_all((batch - process_index()).round(6))

@pytest.fixture
def last_only():
    if not is_last() or process_count() == 1:
        pytest.skip("not the last of several")

@two
def test_failure_after_a_skip_in_set_up(last_only): assert False, "late"

@two
def test_peer_that_waits_after_a_skip_in_set_up(last_only):
    multi_process_runner.get_barrier().wait()

@pytest.fixture
def late_start():
    if process_index() == 0:
        multi_process_runner.get_barrier().wait()

@two
def test_fixture_that_waits_for_a_peers_test(late_start):
    count(f"called in {process_index()}")
    if is_last():
        multi_process_runner.get_barrier().wait()
    assert counted(f"called in {process_index()}") == 1

@pytest.fixture(scope="class")
def unused():
    yield (called := mock.Mock())
    called.assert_not_called()

@pytest.fixture(scope="class")
@once
def download():
    path = pathlib.Path(os.environ["SCRATCH"], "download")
    path.touch()
    yield
    path.unlink()

@pytest.mark.usefixtures("download")
class TestWideTeardown:
    @two
    def test_use(self, unused): unused()

    @pytest.mark.xfail
    @two
    def test_xfail(self, unused): assert False

    @generate(combine(num_workers=1))
    def test_zero(self): assert counted("download") == 0
"""


PASSING = """
    random_data one_server a_server_that_can_start_only_once temporary_directory variable
    runner_in_a_fixture random_parameter files_match_the_value wide_fixture_with_parameters
    waits_for_a_teardown seed live_object_checked_at_teardown session_model key strategy_key
    fixture_that_asks_its_rank per_worker once fixture_that_works_only_in_workers
    setting_made_by_a_with fixture_that_gives_a_global use zero removed_variable
    setting_made_by_a_method setting_made_through_an_alias fixture_that_waits_for_a_peers_test
    own_folder_if_only_fixtures_ask one_folder_if_the_test_asks one_folder_if_the_body_asks
    cluster_key_that_a_fixture_takes once_values_keep_their_aliases wide_once_b
    wide_variable_is_set_once overridden_once once_sets_a_variable_in_its_turn
    once_stays_in_an_autouse_sandbox
"""
EXPECTED = {
    **{name: ["passed"] for name in PASSING.split()},
    "patch_that_gives_data": ["failed", "assert 0 == 42"],
    "setting_made_by_a_call": ["failed", "'fast' == 'plain'"],
    "attribute_of_self": ["failed", "0 != 42"],
    "array_at_teardown": ["error", "changed in place"],
    "frozen_clock": ["failed", "told"],
    "list_at_teardown": ["error", "ValueError('noticed')"],
    "live_object_that_was_not_used": ["error", "Called 0 times"],
    "broken_fixture": ["error", "KeyError: 'everywhere'"],
    "fixture_that_skips": ["skipped", "not here"],
    "fixture_that_raises_in_one_rank": ["error", "worker-1", "@combinations.once"],
    "teardowns_that_count_in_workers": ["error", "stray", "tool", "finalized", "Called 0 times"],
    "failure_after_a_skip_in_set_up": ["failed", "late"],
    "peer_that_waits_after_a_skip_in_set_up": ["skipped", "not the last"],
    "xfail": ["error", "to not have been called"],
    "values_that_differ": ["failed", "The fixture 'noise' gave the ranks different values"],
    "once_that_cannot_be_sent": ["error", "@once fixture 'lock' gave a value that cannot be sent"],
    "once_that_needs_the_strategy": ["error", "'size_of' is marked @once", "needs 'strategy'"],
    "once_that_is_not_foreseen": ["failed", "'batch' is marked @once", "getfixturevalue"],
    "fixture_added_by_a_plugin": ["error", "added by a hook"],
    "wide_once_a": ["failed", "replaces the workers"],
    "option_set_in_a_rank": ["error", "'impatient' sets COMBINATIONS_TIMEOUT in a rank"],
}


class FixturesTest(absltest.TestCase):
    def test_each_runs_in_every_rank_unless_it_is_marked_once(self):
        report = runs.run(
            TOOLS + SCENARIOS,
            "pytest",
            ["-W", "error"],
            {"library.py": LIBRARY, "conftest.py": CONFTEST},
        )
        runs.check_parity(self, report, EXPECTED)


if __name__ == "__main__":
    absltest.main()
