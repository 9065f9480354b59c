import gc
import os
import re
from pathlib import Path

# Test workers share one card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "agg")

import jax
import pytest

from jaxmargin._backend import hardware, programs

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    lines = Path(__file__).with_name("exhaustive.txt").read_text(encoding="utf-8").splitlines()
    exhaustive = re.compile("|".join(line for line in lines if line and not line.startswith("#")))
    for item in items:
        if exhaustive.search(item.nodeid):
            item.add_marker("exhaustive")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """The workers of one run share their programs."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["JAXMARGIN_CACHE_DIR"] = str(
        (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "programs"
    )
    # Tracing makes so many objects that searching them for garbage would take a tenth of the time.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def quick_compiles(request):
    """Compiling is most of the suite's time, so a CPU skips LLVM's optimiser unless a test asks for it."""
    quick = jax.default_backend() == "cpu" and not request.node.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def accelerator_choices(monkeypatch):
    """What an accelerator without the Pallas kernels would do, on whatever device is here."""
    choices = hardware.for_accelerator(2**32, pallas=False)
    monkeypatch.setattr(hardware, "current", lambda: choices)


@pytest.fixture(params=["this device", "accelerator"])
def any_choices(request):
    if request.param == "accelerator":
        request.getfixturevalue("accelerator_choices")


@pytest.fixture(params=["eager", "traced"])
def either_way(request, monkeypatch):
    """A call outside `jit` takes the estimators' programs. This also gives it the one that `jit` would."""
    if request.param == "traced":
        monkeypatch.setattr(programs, "host_can_run", lambda _: False)
