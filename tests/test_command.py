import bz2
import gzip
import json
import lzma
import subprocess
import sys
from compression import zstd

import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose, assert_array_equal

import jaxmargin as jm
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
        ("a.svm.zst", zstd.compress(CLEAN.encode())),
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


def fit_and_predict(capsys, tmp_path, train, test, *options):
    for name, text in (("train", train), ("test", test)):
        (tmp_path / name).write_text(text)
    assert main(["fit", str(tmp_path / "train"), str(tmp_path / "model"), *options]) == 0
    assert "training" in capsys.readouterr().out
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "test")]) == 0
    printed = capsys.readouterr()
    return np.array(printed.out.split(), float), printed.err


@pytest.mark.parametrize(
    "name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "SVCCV", "Perceptron", "OnlinePerceptron"]
)
def test_each_estimator_fits_and_predicts_as_in_python(capsys, tmp_path, name):
    predicted, score = fit_and_predict(capsys, tmp_path, 5 * CLEAN, CLEAN, "--estimator", name)
    expected = getattr(jm, name)().fit(5 * ROWS, 5 * LABELS).predict(ROWS)
    assert_allclose(predicted, expected, atol=1e-9)
    assert score.startswith("mean squared error" if "SVR" in name else f"accuracy {np.mean(expected == LABELS):.4%}")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(
    ("first", "test", "rows"),
    [
        (1, "1 2:1", [0, 0, 1, 0, 0]),
        (1, "1 1:1 4:1", [0, 1, 0, 0, 1]),
        (1, "1 0:1 3:2", [1, 0, 0, 2, 0]),
        (0, "1 1:1 2:1", [0, 1, 1, 0, 0]),
        (0, "1", [0, 0, 0, 0, 0]),
    ],
)
def test_a_test_file_of_any_width_is_read_from_the_same_index(capsys, tmp_path, kernel, first, test, rows):
    train = CLEAN if first else CLEAN.replace(" 1:", " 0:").replace(" 2:", " 1:").replace(" 3:", " 2:")
    options = "--estimator", "SVR", "--kernel", kernel, "--gamma", "0.2", "-C", "3", "--set", "tol=1e-6"
    theirs = sklearn.svm.SVR(kernel=kernel, gamma=0.2, C=3, tol=1e-6).fit(
        np.pad(ROWS, ((0, 0), (first, 2 - first))), LABELS
    )
    assert_allclose(fit_and_predict(capsys, tmp_path, train, test, *options)[0], theirs.predict([rows]), atol=1e-5)


def test_words_as_labels_rows_without_any_and_refusals(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("train.npz", X=ROWS, y=["007", "=é", "007", "=é"])
    np.savez("test.npz", X=np.float16(ROWS))
    np.savez("wide.npz", X=np.eye(4), y=10**16 + np.array([1, 3, 1, 3]))
    (tmp_path / "narrow").write_text("1 1:1\n")
    (tmp_path / "real").write_text("0.5 1:1\n1.5 1:2\n")
    assert main(["fit", "train.npz", "model"]) == main(["predict", "model", "test.npz", "--output", "out"]) == 0
    assert (tmp_path / "out").read_text(encoding="utf-8") == "007\n=é\n" * 2 and not capsys.readouterr().err
    for words, cause in (
        ("fit train.npz train.npz", "overwrite its own data"),
        ("fit train.npz missing/model", "no such folder"),
        ("fit train.npz model --nu 0.1", "SVC has no parameter nu"),
        ("fit train.npz model -C much", "'C' parameter"),
        ("fit test.npz model", "arrays X and y"),
        ("fit real model", "use SVR"),
        ("predict train.npz model", "not a jaxmargin model"),
        ("predict model test.npz --output model", "would overwrite"),
        ("predict model narrow", "--first-index"),
        ("predict model wide.npz", "has 4 columns"),
    ):
        assert main(words.split()) == 1 and cause in capsys.readouterr().err
    assert (
        main(["predict", "model", "narrow", "--first-index", "1"]) == 0 and "does not know" in capsys.readouterr().err
    )
    assert main(["fit", "wide.npz", "model"]) == main(["predict", "model", "wide.npz"]) == 0
    assert capsys.readouterr().out.endswith("10000000000000001\n10000000000000003\n")
