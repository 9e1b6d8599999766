"""A fixture's checks, and its effects under unfamiliar names, mean the same in workers."""

import functools

from absl.testing import absltest

from tests.test_combinations.test_parity import runs

VENDOR = """
STATE = {"wobble": 0}
def wobble(): STATE["wobble"] += 1
def wobbled(): return wobble() or 1
def steady(): return STATE.pop("shaken", None) is None
def claim():
    if STATE.get("taken"): raise RuntimeError("taken already")
def publish(path):
    with open(path, "a") as file: file.write("x")
"""
FILES = {"site-packages/vendor.py": VENDOR, "library.py": "LEAKS, OPEN = [], []\ndef f(): pass"}

TOOLS = """
import contextlib, ctypes, logging
import collections, dataclasses, json, os, pathlib, socket, sqlite3, sys, tempfile, threading, uuid
from unittest import mock
import numpy as np, pytest
sys.path.append("site-packages")
import library, vendor

every = generate(combine(num_workers=[1, 3]))
SCRATCH = pathlib.Path(os.environ["SCRATCH"])
COUNT = 0

@pytest.fixture
@combinations.per_worker
def polluted():
    global COUNT
    if is_last():
        library.LEAKS.append(1)
        vendor.STATE.update(shaken=True, taken=True)
        COUNT = 1
    yield
    library.LEAKS.clear()
    vendor.STATE.update(shaken=None, taken=False)
    COUNT = 0
"""

FAILING = """
@pytest.fixture
def asserted(monkeypatch, tmp_path):
    monkeypatch.setenv("MODE", "test")
    (tmp_path / "log").touch()
    assert not library.LEAKS, f"leaked, see {tmp_path}"

@every
def test_assert_in_set_up(polluted, asserted): pass

@pytest.fixture
def failed():
    if "SCRATCH" in os.environ:
        if not vendor.steady():
            pytest.fail("shaken")

@every
def test_fail_in_set_up(polluted, failed): pass

@pytest.fixture
def raised(tmp_path):
    seen = COUNT
    if seen:
        raise RuntimeError("counted")
    (tmp_path / "data").write_text("1, 2")
    return [1, 2]

@every
def test_raise_in_set_up_of_plain_data(polluted, raised): pass

@pytest.fixture
def claimed(): vendor.claim()

@every
def test_library_that_works(claimed): pass

@every
def test_library_that_worked_before(polluted, claimed): pass

@pytest.fixture
def result(tmp_path):
    given = {"id": uuid.uuid4().hex, "worst": 0}
    (tmp_path / "file").touch()
    yield given
    (tmp_path / "file").unlink()
    assert given["worst"] < 100, "one item"

@pytest.fixture
def slot(request):
    given = [None]
    request.addfinalizer(lambda: given[0] == "good" or pytest.fail("one slot"))
    return given

@pytest.fixture
def flag():
    given = {"ok": False}
    yield given
    assert given["ok"], "set to what it was"

@pytest.fixture
def box(): return {}

@pytest.fixture
def box_checked(box):
    yield 1
    assert box["size"] == 1, "in another fixture"

@every
def test_one_item_set_differently(result, slot, flag, box, box_checked):
    is_odd_one = process_index() == process_count() // 2
    result["worst"] = 100 if is_odd_one else process_index() + 1
    slot[0] = "bad" if is_odd_one else "good"
    flag["ok"] = not is_odd_one
    box["size"] = 1 + is_odd_one

@dataclasses.dataclass(slots=True)
class Slotted:
    size: int

Pair = collections.namedtuple("Pair", "items array")

def kinds():
    plain = [bytearray(1), Slotted(0), collections.UserDict(), {"key": 0}, [0, 1]]
    return [*plain, Pair([], np.zeros(1))]

@pytest.fixture
def of_each_kind():
    given = kinds()
    yield given
    changed = [repr(now) != repr(before) for now, before in zip(given, kinds())]
    assert not all(changed) or "key" in given[3] or 0 in given[4], "each kind came back"

@pytest.fixture
def arrays():
    given = (np.zeros(1), np.zeros(1))
    yield given
    assert not given[0].any(), "in a tuple"

@every
def test_changes_of_each_kind(of_each_kind, arrays):
    data, slotted, mapping, keyed, listed, pair = of_each_kind
    if is_last():
        data[0] = slotted.size = mapping["key"] = pair.array[0] = arrays[0][0] = 1
        del keyed["key"], listed[0]
    else:
        keyed["other"] = 1
        listed.append(2)

class Settings:
    level = 0

@pytest.fixture
def level(): Settings.level = 0

@pytest.fixture
def class_state():
    yield 1
    assert not Settings.level, "on a class"

@pytest.fixture
def environment(tmp_path):
    yield tmp_path
    assert not os.environ.pop("LEFT", None), "in the environment"

@pytest.fixture
def tracker(): return mock.Mock()

@pytest.fixture
def tracked(tracker):
    yield uuid.uuid4().hex
    assert not tracker.called, "on a live argument"

@pytest.fixture
def descriptors(tmp_path):
    before = len(os.listdir("/dev/fd"))
    yield
    assert len(os.listdir("/dev/fd")) < before + 40, "in its descriptors"

@every
def test_state_that_a_teardown_reads(
    level, class_state, environment, tracked, tracker, descriptors
):
    if is_last():
        [os.pipe() for _ in range(20)]
        Settings.level, os.environ["LEFT"] = 1, "behind"
        tracker()

@pytest.fixture
def run_id():
    yield uuid.uuid4().hex
    assert not library.LEAKS, "beside a value"

@pytest.fixture
def handle():
    token = uuid.uuid4().hex
    yield token
    assert token not in library.OPEN, "left open"

@pytest.fixture
def served():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
    assert not library.LEAKS, "beside a server"

@pytest.fixture
def variable(monkeypatch):
    monkeypatch.setenv("RUN", uuid.uuid4().hex)
    yield
    assert not library.LEAKS, "beside a variable"

@pytest.fixture
def baseline(monkeypatch):
    monkeypatch.setattr(library, "f", mark := uuid.uuid4().hex)
    yield mark
    assert library.f == mark, "beside a patch"

@every
def test_teardown_whose_value_differs(polluted, run_id, handle, served, variable, baseline):
    library.OPEN += [handle] * is_last()
    assert run_id and served
    if is_last():
        library.f = None
"""

PASSING = """
@pytest.fixture
def unset(): assert "TOKEN" not in os.environ

@pytest.fixture
def token(monkeypatch): monkeypatch.setenv("TOKEN", "set")

@pytest.fixture
def marker(monkeypatch):
    path = SCRATCH / "marker"
    if path.exists():
        raise RuntimeError("another test is running")
    path.touch()
    yield
    path.unlink()

@pytest.fixture
def database():
    connection = sqlite3.connect(SCRATCH / "database", isolation_level=None)
    connection.execute("create table if not exists rows (n)")
    yield connection
    connection.execute("delete from rows")
    connection.close()

@pytest.fixture
def filled(database):
    rows = database.execute("select * from rows").fetchall()
    assert not rows
    database.execute("insert into rows values (1)")

@every
def test_before_any_other_fixture_is_set(unset): pass

@pytest.mark.usefixtures("unset", "token", "marker", "filled")
@every
def test_checks_that_only_a_repeat_fails(): pass

@pytest.fixture
def settings_file(monkeypatch):
    path = SCRATCH / "settings"
    path.write_text("fixed")
    yield
    assert path.read_text() == "fixed"
    path.unlink()

@pytest.fixture
def spied():
    with mock.patch("library.f") as spy:
        yield uuid.uuid4().hex
    spy.assert_called_once()

HITS = []

@pytest.fixture
def counting_server(monkeypatch):
    server = socket.create_server(("127.0.0.1", 0))
    thread = threading.Thread(target=lambda: HITS.append(server.accept()[0].close()), daemon=True)
    thread.start()
    yield server.getsockname()
    thread.join(1 if combinations.in_main_process() else 0)
    server.close()
    assert HITS.pop() is None

@pytest.fixture
def ticket():
    number = uuid.uuid4().hex
    yield number
    assert number in library.OPEN

@every
def test_teardowns_that_pass_in_one_place(spied, counting_server, ticket, settings_file):
    assert library.f() and spied
    library.OPEN.append(ticket)
    if is_last():
        socket.create_connection(counting_server).close()

@pytest.fixture
def report():
    given = {"done": False, "loss": None}
    yield given
    with open(SCRATCH / f"report of {given['size']}", "x"):
        assert given["done"]

@pytest.fixture
def gathered():
    given = {"done": False, "ranks": []}
    yield given
    assert given["done"] and given["ranks"] == sorted(given["ranks"])

@every
def test_items_that_differ_and_pass(report, gathered):
    report.update(done=True, loss=process_index(), size=process_count())
    gathered["ranks"].append(process_index())
    if is_last():
        gathered["done"] = True

def indirectly(): return [each() for each in [vendor.wobbled]]

@pytest.fixture
def odd_call():
    vendor.wobble()
    return np.random.rand()

@pytest.fixture
def odd_value(): return vendor.wobbled()

@pytest.fixture
def odd_helper(tmp_path): return indirectly()

@pytest.fixture
def odd_standard_call():
    before = os.umask(0o077)
    yield 1
    os.umask(before)

@pytest.fixture
def made_from_it(odd_value):
    with open(SCRATCH / f"made {os.environ['PYTEST_CURRENT_TEST'][-10:]}", "x") as file:
        json.dump(odd_value, file)
    return file.name

@every
def test_unfamiliar_effects(odd_call, odd_helper, odd_standard_call, made_from_it):
    assert (vendor.STATE["wobble"], os.umask(0o077)) == (3, 0o077)

class Lazy(collections.UserDict):
    def items(self): raise RuntimeError("not loaded")

TABLE = Lazy(size=1)

@pytest.fixture
def looked_up(): return TABLE["size"]

@pytest.fixture
def published():
    vendor.publish(SCRATCH / "published")
    return 1

@pytest.fixture
def saved(tmp_path):
    np.save(tmp_path / "array.npy", np.arange(3))
    (tmp_path / "config").write_text(json.dumps({"size": 3}))
    return tmp_path

@two
def test_unfamiliar_call_that_writes(published, saved, looked_up):
    assert (SCRATCH / "published").read_text() == "x"

@pytest.fixture
def swapped():
    (SCRATCH / "rc").write_text("real")
    (SCRATCH / "rc").rename(SCRATCH / "rc.old")
    yield
    (SCRATCH / "rc.old").rename(SCRATCH / "rc")

@pytest.fixture
def audited():
    yield
    with open(SCRATCH / "audit", "x") as file:
        file.write("done")

@pytest.fixture
def row(database):
    return database.execute("insert into rows values (1)").lastrowid

@pytest.fixture
def journal(): return SCRATCH / "journal"

@pytest.fixture
def entry(journal): vendor.publish(journal)

@pytest.fixture
def announced(monkeypatch, journal):
    monkeypatch.setenv("JOURNAL", str(journal))
    vendor.publish(journal)

@pytest.fixture
def started():
    vendor.publish(SCRATCH / "started")
    vendor.wobble()

@pytest.fixture
def logged(tmp_path):
    handler = logging.FileHandler(tmp_path / "log")
    logging.getLogger("logged").addHandler(handler)
    yield
    logging.getLogger("logged").removeHandler(handler)
    handler.close()

@pytest.fixture
def exported():
    given = {}
    yield given
    print("This has it tried in a fork.")
    native = ctypes.CDLL(None)  # Compiled code raises no audit event.
    descriptor = native.open(bytes(SCRATCH / "export"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 384)
    native.write(descriptor, b"x", 1)
    native.close(descriptor)

@two
def test_outside_work(swapped, audited, row, entry, announced, started, logged, exported):
    with contextlib.closing(sqlite3.connect(SCRATCH / "database")) as connection:
        assert connection.execute("select count(*) from rows").fetchone() == (1,)
    assert pathlib.Path(os.environ["JOURNAL"]).read_text() == "xx"
    assert vendor.STATE["wobble"] and logging.getLogger("logged").handlers
    exported["rank"] = process_index()

@pytest.fixture
def seeded_and_filed():
    np.random.seed(3)
    (SCRATCH / "seed").write_text("3")

@two
def test_outside_work_beside_a_seed(seeded_and_filed):
    assert np.random.randint(1000) == np.random.RandomState(3).randint(1000)

@pytest.fixture
def used():
    yield
    assert library.LEAKS
    library.LEAKS.clear()

@two
def test_outside_work_of_teardowns(used):
    library.LEAKS.append(1)
    assert [(SCRATCH / name).read_text() for name in ("rc", "export")] == ["real", "x"]
"""


@functools.cache
def report_of(scenarios):
    return runs.run(TOOLS + scenarios, "pytest", ["-W", "error"], FILES)


class FixtureChecksTest(absltest.TestCase):
    def test_a_check_that_fails_in_one_process_fails_in_workers(self):
        places = ("one item", "one slot", "set to what it was", "in another fixture")
        beside = (
            "beside a value",
            "left open",
            "beside a server",
            "beside a variable",
            "beside a patch",
        )
        states = ("on a class", "in the environment", "on a live argument", "in its descriptors")
        expected = {
            "assert_in_set_up": ["error", "AssertionError: leaked"],
            "fail_in_set_up": ["error", "Failed: shaken"],
            "raise_in_set_up_of_plain_data": ["error", "RuntimeError: counted"],
            "library_that_works": ["passed"],
            "library_that_worked_before": ["error", "RuntimeError: taken already"],
            "one_item_set_differently": ["error", *(f": {each}" for each in places)],
            "changes_of_each_kind": ["error", "Error: each kind came back", "Error: in a tuple"],
            "state_that_a_teardown_reads": ["error", *(f"Error: {each}" for each in states)],
            "teardown_whose_value_differs": ["error", *(f"Error: {each}" for each in beside)],
        }
        runs.check_parity(self, report_of(FAILING), expected)

    def test_what_passes_in_one_process_passes_in_workers(self):
        report = report_of(PASSING)
        self.assertEqual(report.code, 0, report.output)
        self.assertEqual([case.outcome for case in report.cases.values()], ["passed"] * 14)

    def test_only_a_guess_is_noted(self):
        notes = report_of(PASSING).notes
        self.assertRegex(notes, r"fixture published uses vendor\.publish.*per_worker")
        self.assertRegex(notes, r"fixture report, .*saw only one")
        self.assertRegex(notes, r"fixture gathered .*rank 0 did alone")
        self.assertRegex(notes, r"fixture started .*in each worker too")
        self.assertRegex(notes, r"fixture seeded_and_filed .*in each worker too")
        self.assertNotRegex(notes, r"fixture (swapped|audited|logged|used) ")
        self.assertNotRegex(notes, r"fixture (odd_\w+|saved|made_from_it) ")


if __name__ == "__main__":
    absltest.main()
