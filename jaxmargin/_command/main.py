"""Arguments, output and exit status."""

import argparse
import ast
import contextlib
import importlib.util
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_ESTIMATORS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "SVCCV", "Perceptron", "OnlinePerceptron")
_PARAMETERS = ("C", "kernel", "gamma", "degree", "coef0", "nu", "epsilon", "tol", "class_weight", "max_iter", "epochs")
_DATA = "svmlight text (also .gz, .bz2, .xz, .zst) or an .npz with X and y"


def _value(text: str) -> Any:
    """A number, a Python literal such as a list, or else the word itself."""
    for parse in ast.literal_eval, float:
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    return name, _value(value)


def _fit_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="jaxmargin fit", description="Fit an estimator on a file, and save it.")
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help=_DATA)
    add("model", type=Path, metavar="MODEL", help="the file to save the model in")
    add("--estimator", choices=_ESTIMATORS, default="SVC", help="(default: %(default)s)")
    for name in _PARAMETERS:
        flags = ["-C"] * (name == "C") + ["--" + name.replace("_", "-")]
        add(*flags, type=_value, default=argparse.SUPPRESS, metavar="VALUE", help=f"the estimator's {name}")
    add("--set", type=_setting, action="append", default=[], metavar="NAME=VALUE", help="any other of its parameters")
    add("--first-index", type=int, choices=(0, 1), help="of svmlight text (default: 0 if FILE uses it, else 1)")
    return parser


def _predict_parser() -> argparse.ArgumentParser:
    description = "Print a saved model's prediction for each row of a file and, if it has labels, a score on stderr."
    parser = argparse.ArgumentParser(prog="jaxmargin predict", description=description)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a saved model")
    add("file", type=Path, metavar="FILE", help=_DATA + ", where y may be missing")
    add("--output", type=Path, metavar="FILE", help="write the predictions there instead")
    add("--first-index", type=int, choices=(0, 1), help="of svmlight text (default: that of the training file)")
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _study_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxmargin",
        description="Run the Online Perceptron in many random orders, find the largest margin, and compare the "
        "mistakes with the bound that applies.",
        epilog="For an estimator, see `jaxmargin fit --help` and `jaxmargin predict --help`.",
    )
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help=_DATA + "; by default, digits 8 against 3",
    )
    add("--classes", nargs=2, metavar=("A", "B"), help="the two labels to study; A is the positive one")
    add("--seeds", type=_positive, default=1000, help="how many random orders to run (default: %(default)s)")
    add("--epochs", type=_positive, default=5, help="passes over the rows in each run (default: %(default)s)")
    add("--key", type=_positive, default=1, help="the number that all the orders are drawn from (default: %(default)s)")
    add("--bias", action="store_true", help="learn a bias, instead of separating through the origin")
    add("--plot", type=Path, metavar="FILE", help="draw the mistake curves and the margin distribution")
    add("--json", action="store_true", help="print the results as JSON")
    return parser


def _text(report: dict[str, Any]) -> str:
    mistakes, (positive, negative) = report["mistakes"], report["classes"]
    bound, kind = report["bound"]["value"], report["bound"]["name"]
    through = "with a bias" if report["bias"] else "through the origin"
    margins = {
        True: f"{report['margin'] or 0:.7g}, {through}",
        False: f"none: the classes are not separable {through}",
        None: f"undecided: the solver ended in {report['margin_status']}",
    }
    lines = {
        "data": f"{report['rows']:,} rows, {report['features']:,} features, {positive} (+1) against {negative} (-1)",
        "radius": f"{report['radius']:.6g}",
        "margin": margins[report["separable"]],
        "support vectors": f"{report['support_vectors']:,}"
        + ("" if report["separable"] else ", of the soft margin at C = 1"),
        "runs": f"{report['seeds']:,} orders, {report['epochs']:,} epochs each",
        "mistakes": ", ".join(f"{name} {value:,.10g}" for name, value in mistakes.items()),
        "bound": f"{bound:,.1f} ({kind}); the worst run made {mistakes['max'] / bound:.1%} of it",
        "device": report["device"],
    }
    return "\n".join(f"{name:<17}{value}" for name, value in lines.items())


def _check_plot(path: Path) -> None:
    """Refuse now what would otherwise fail after the study."""
    if importlib.util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib, which the extra `plot` installs.")
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"cannot draw to {path}: its name must end in a picture format such as .png, .svg or .pdf.")
    if not path.parent.is_dir():
        raise ValueError(f"cannot draw to {path}: there is no folder {path.parent}.")


# Each imports late, so that --help is instant.
def _study(options: argparse.Namespace) -> None:
    from . import reading, study

    if options.plot:
        _check_plot(options.plot)
    data, settings = reading.two_classes(options.file, options.classes), ("seeds", "epochs", "key", "bias")
    found = study.run(data, **{name: getattr(options, name) for name in settings}, curves=bool(options.plot))
    print(json.dumps(found.report, indent=2) if options.json else _text(found.report))
    if options.plot:
        study.draw(found, options.plot)


def _fit(options: argparse.Namespace) -> None:
    from . import models

    parameters = {name: value for name, value in vars(options).items() if name in _PARAMETERS} | dict(options.set)
    models.fit(options.file, options.model, options.estimator, parameters, options.first_index)


def _predict(options: argparse.Namespace) -> None:
    from . import models

    models.predict(options.model, options.file, options.output, options.first_index)


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    commands = {"fit": (_fit_parser, _fit), "predict": (_predict_parser, _predict)}
    parser, run = commands[words.pop(0)] if words and words[0] in commands else (_study_parser, _study)
    try:
        run(parser().parse_args(words))
    except (OSError, ValueError, MemoryError) as error:
        print("jaxmargin:", " ".join(str(error).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
