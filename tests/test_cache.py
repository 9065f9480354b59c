"""Compiled programs outlive the process, and never change an answer."""

import contextlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from reference import integer_rows

import jaxmargin as jm
from jaxmargin._host import compiled, executables, fingerprint, store

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu" or os.name != "posix", reason="for a CPU, with owners")
SCRIPT = """if True:
    import json, jax, jaxmargin as jm
    from sklearn.datasets import load_iris
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    settings, (X, y) = dict(jax.config.values), load_iris(return_X_y=True)
    models = jm.SVC(), jm.SVC(kernel="linear"), jm.OnlinePerceptron()
    scores = [model.fit(X, y).decision_function(X).tolist() for model in models]
    assert all(jax.config.values[name] == value for name, value in settings.items())
    print(json.dumps([sum("backend_compile" in event for event in events), scores]))
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMARGIN_CACHE_DIR", str(tmp_path / "cache"))
    return store.folder()


def programs(home):
    return list(home.glob("*.program"))


def fit_anew():
    """As a new process would."""
    compiled._known.clear()
    return jm.OnlinePerceptron(shuffle=False).fit(*integer_rows(0, flipped=0.1)).coef_.tolist()


@pytest.mark.optimised
def test_a_second_process_compiles_nothing_and_gets_the_same_bits(home, tmp_path):
    def run(folder):
        variables = os.environ | {"JAXMARGIN_CACHE_DIR": str(folder)}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0 and done.stderr == "", done.stderr[-2000:]
        return json.loads(done.stdout)

    with ThreadPoolExecutor(3) as pool:
        without, *at_once = pool.map(run, ["", home.parent, home.parent])
    again = run(home.parent)
    assert without[0] > 0 == again[0] and without[1] == at_once[0][1] == at_once[1][1] == again[1]
    assert [path.name for path in tmp_path.iterdir()] == ["cache"] and home.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in home.iterdir()} == {0o600}


def test_a_damaged_file_is_replaced(home):
    expected, (path,) = fit_anew(), programs(home)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-100], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:]):
        path.write_bytes(damaged)
        assert fit_anew() == expected and path.read_bytes() != damaged


@pytest.mark.parametrize(
    "change",
    [
        lambda patch: patch.setattr(fingerprint, "_SOURCE", "edited"),
        lambda patch: patch.setattr(fingerprint, "_machine", lambda: "another processor"),
        lambda patch: patch.setattr(jax, "__version__", "9"),
        lambda patch: patch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX"),
    ],
    ids=["source", "processor", "upgrade", "flags"],
)
def test_what_could_change_a_program_changes_its_file(home, monkeypatch, change):
    assert fit_anew() == fit_anew() and len(programs(home)) == 1
    change(monkeypatch)
    fit_anew()
    assert len(programs(home)) == 2


def test_a_folder_that_cannot_be_written_costs_only_time(home, monkeypatch):
    home.parent.write_text("a file")
    expected = fit_anew()
    home.parent.unlink()

    def full(*_):
        raise OSError("no space")

    monkeypatch.setattr(os, "replace", full)
    assert fit_anew() == expected and not programs(home)


def test_a_whole_file_that_cannot_be_loaded_is_replaced(home, monkeypatch):
    expected, (path,) = fit_anew(), programs(home)
    before = path.stat().st_ino
    monkeypatch.setattr(executables.Saved, "load", lambda *_: None)
    assert fit_anew() == expected and path.stat().st_ino != before


def test_a_process_that_hangs_while_compiling_holds_no_other_up(home, monkeypatch):
    monkeypatch.setattr(store, "_PATIENCE_SECONDS", 0.1)
    with store.turn_to_make(home, "key"), store.turn_to_make(home, "key"):
        store.write(home, "key", b"code")
    assert store.read(home, "key") == b"code"


def test_a_program_that_another_process_is_making_is_not_traced(home, monkeypatch):
    expected = fit_anew()
    (path,) = programs(home)
    hidden = path.rename(path.with_suffix(".hidden"))
    monkeypatch.setattr(store, "turn_to_make", lambda *_: contextlib.nullcontext(hidden.rename(path)))
    monkeypatch.setattr(compiled, "_without_collecting", lambda: pytest.fail("It was traced."))
    assert fit_anew() == expected


def test_what_others_could_have_written_is_never_read(home):
    store.write(home, "key", b"code")
    (path,) = home.iterdir()
    assert store.read(home, "key") == b"code"
    path.chmod(0o666)
    assert store.read(home, "key") is None
    home.chmod(0o777)
    store.write(home, "other", b"code")
    assert programs(home) == [path]


def test_the_least_recently_used_go_first(home, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        store.write(home, key, bytes(1000))
        os.utime(store._path(home, key), (age, age))
    store.read(home, "a")
    store.write(home, "c", bytes(1000))
    assert [store.read(home, key) is not None for key in "abc"] == [True, False, True]


def test_the_users_own_kernel_is_never_saved(home):
    X, y = np.eye(4), np.arange(4) % 2
    assert jm.SVC(kernel=jm.Kernel(lambda _, x, z: x @ z)).fit(X, y).score(X, y) == 1 and not home.exists()
