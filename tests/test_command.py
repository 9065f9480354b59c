import bz2
import gzip
import json
import lzma
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmargin._command.main import main
from jaxmargin._command.reading import two_classes

CLEAN = "1 1:2 3:1\n-1 1:-2 2:0.5\n1 1:3 2:-1\n-1 1:-1 3:-4\n"
ROWS, LABELS = [[2, 0, 1], [-2, 0.5, 0], [3, -1, 0], [-1, 0, -4]], [1, -1, 1, -1]


def report(capsys, *arguments):
    assert main([*map(str, arguments), "--json", "--seeds", "50"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_default_study(capsys, tmp_path):
    found = report(capsys, "--plot", tmp_path / "study.png")
    assert_allclose([found["radius"], found["margin"]], [73.6206, 3.319046], rtol=1e-6)
    assert found["mistakes"]["min"] < found["mistakes"]["max"] <= found["bound"]["value"] < 493
    assert (tmp_path / "study.png").read_bytes().startswith(b"\x89PNG")


def test_a_bias_and_data_that_is_not_separable(capsys, tmp_path):
    np.savez(tmp_path / "line.npz", X=[[1], [2], [5], [6], [9]], y=["a", "a", "b", "b", "c"])
    arguments = tmp_path / "line.npz", "--classes", "b", "a"
    assert_allclose(report(capsys, *arguments, "--bias")["margin"], 1.5, rtol=1e-6)
    found = report(capsys, *arguments)
    assert (found["separable"], found["margin"], found["bound"]["name"]) == (False, None, "hinge")
    assert found["mistakes"]["max"] <= found["bound"]["value"]
    assert main(list(map(str, arguments))) == 0
    assert "none: the classes are not separable" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("crlf", CLEAN.replace("\n", "\r\n").encode()),
        ("cr", CLEAN.replace("\n", "\r").encode()),
        ("mark", CLEAN.encode("utf-8-sig")),
        ("comments", ("# é\n\n" + CLEAN.replace("\n", " # note\n\n")).encode()),
        ("unfinished", CLEAN.strip().encode()),
        ("gaps", CLEAN.replace(":0.5", ": .5").replace(":-", ":\t-").encode()),
        ("tabs", CLEAN.replace(" ", "\t").encode()),
        ("zero-based", CLEAN.replace(" 1:", " 0:").replace(" 2:", " 1:").replace(" 3:", " 2:").encode()),
        ("zero-one", CLEAN.replace("\n-1 ", "\n0 ").encode()),
        ("one-two", ("\n" + CLEAN).replace("\n1 ", "\n2 ").replace("\n-1 ", "\n1 ").encode()),
        ("qid", CLEAN.replace(" 1:", " qid:7 1:").encode()),
        ("a.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("a.bz2", bz2.compress(CLEAN.encode())),
        ("a.svm.xz", lzma.compress(CLEAN.encode("utf-8-sig"))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_as_people_have_them(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    data = two_classes(tmp_path / name, None)
    assert_array_equal(data.X, ROWS)
    assert_array_equal(data.y, LABELS)


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("missing", None, "No such file"),
        ("empty", b"# nothing\n", "no rows"),
        ("a.csv", b"label,x\n1,2\n", "line 1, 'label,x', is not svmlight"),
        ("unsorted", CLEAN.encode() + b"1 3:1 2:1\n", "line 5"),
        ("no value", b"1 1:1\n-1 1: 2:3\n", "line 2"),
        ("huge index", CLEAN.encode() + b"1 3000000000:1\n", "line 5 has an index above the limit of 2,147,483,647"),
        ("multilabel", b"1 1:1\n0,1 1:2\n", "line 2"),
        ("nan", CLEAN.replace("0.5", "nan").encode(), "NaN"),
        ("utf16", CLEAN.encode("utf-16"), "not UTF-8"),
        ("cut.gz", gzip.compress(CLEAN.encode())[:-9], "ended before"),
        ("a.npz", CLEAN.encode(), "not a zip file"),
        ("one", b"1 1:1\n1 1:2\n", "1 label"),
        ("three", CLEAN.encode() + b"2 1:1\n", "--classes A B"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_gets_one_line(capsys, tmp_path, name, contents, cause):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    assert main([str(tmp_path / name)]) == 1
    out, err = capsys.readouterr()
    assert out == "" and cause in err and err.count("\n") == 1


def test_imports_are_light_and_change_no_setting(tmp_path):
    program = """if True:
        import sys, jaxmargin as jm, jaxmargin._command.main
        assert "jax" not in sys.modules
        import jax
        before = dict(jax.config.values)
        jm.svm, jm.bounds, jm.online_perceptron([[1.0]], [1])
        assert not {"sklearn", "matplotlib"} & set(sys.modules)
        assert all(jax.config.values[name] == value for name, value in before.items())
    """
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    shown = subprocess.run([sys.executable, "-m", "jaxmargin", "--help"], check=True, cwd=tmp_path, capture_output=True)
    assert b"--classes A B" in shown.stdout
