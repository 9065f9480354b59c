"""What docs/architecture.md and pyproject.toml say of the source."""

import ast
import importlib.metadata
import re
import sys
from pathlib import Path

import jaxmargin

PACKAGE = Path(jaxmargin.__file__).parent
SOURCES = {path.relative_to(PACKAGE): path.read_text(encoding="utf-8") for path in PACKAGE.rglob("*.py")}
FLOORS = [
    "_backend",
    "_checks",
    "_matrices",
    "_qp",
    "rules",
    "_online",
    "_svm",
    "_models",
    "_geometry",
    "_planted",
    "bounds",
    "_host",
    "_decision",
    "_fitting",
    "_variants",
    "_running",
    "_estimators",
    "plot",
    "_command",
    "__main__",
]


def imports(path):
    """The absolute name of everything that a file imports."""
    for node in ast.walk(ast.parse(SOURCES[path])):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["jaxmargin", *path.parts[: len(path.parts) - node.level]] if node.level else []
            yield from ([*base, *(node.module or "").split("."), alias.name] for alias in node.names)


def test_imports_point_down():
    for path in set(SOURCES) - {Path("__init__.py")}:
        for name in imports(path):
            name = [part for part in name if part]
            if name[0] == "jaxmargin" and len(name) > 1:
                assert FLOORS.index(name[1]) <= FLOORS.index(path.parts[0].removesuffix(".py")), (path, name)


def test_dependencies_are_true():
    names = [name for path in SOURCES for name in imports(path)]
    used = {name[0] for name in names} - sys.stdlib_module_names - {"jaxmargin", "matplotlib"}
    providers = importlib.metadata.packages_distributions()
    declared = {
        re.match(r"[\w-]+", line)[0] for line in importlib.metadata.requires("jaxmargin") if "extra" not in line
    }
    assert {providers[name][0].replace("_", "-") for name in used} == declared
    # _safe_indexing is public, and in scikit-learn's reference.
    private = [name for name in names if name[0] == "sklearn" and any(part.startswith("_") for part in name)]
    assert {name[-1] for name in private} <= {"_safe_indexing"}


def test_no_caller_tests_the_type_of_a_kernel_or_a_matrix_or_the_name_of_a_solver():
    kinds = "Linear|RBF|Polynomial|Precomputed|ProductKernel|SparseRows|DenseRows|Stored|Gram|Cpu"
    tests = re.compile(rf"isinstance\([^()]*\b({kinds})\b|[=!]= \"(newton|working_set|projected_gradient)\"")
    assert [str(path) for path, text in SOURCES.items() if tests.search(text)] == []
