import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import jax
import pytest

import jaxmargin

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES = {
    module.name: Path(module.module_finder.path, module.name.rpartition(".")[2] + ".py")
    for module in pkgutil.walk_packages(jaxmargin.__path__, "jaxmargin.")
    if not module.ispkg
}


@pytest.mark.parametrize("name", [name for name, path in SOURCES.items() if ">>>" in path.read_text(encoding="utf-8")])
def test_docstring_examples(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted and not failed


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text(encoding="utf-8")], ids=lambda page: page.name
)
def test_page_examples(page, tmp_path, monkeypatch):
    """A page's examples run as one program, and assert what the page claims."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JAXMARGIN_DATA", raising=False)
    program = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    with jax.numpy_rank_promotion("allow"):
        exec(compile(program, page.name, "exec"), {})


def test_links_lead_somewhere_and_the_reference_is_complete():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    named = {word for code in re.findall(r"`([^`]+)`", reference) for word in re.findall(r"\w+", code.split("(")[0])}
    assert [name for name in [*jaxmargin.__all__, *jaxmargin.bounds.__all__] if name not in named] == []
