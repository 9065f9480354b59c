"""Arguments, output and exit status."""

import argparse
import importlib.util
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxmargin",
        description="Run the Online Perceptron in many random orders, find the largest margin, and compare the "
        "mistakes with the bound that applies.",
    )
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="svmlight text (also .gz, .bz2, .xz) or an .npz with X and y; by default, digits 8 against 3",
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


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # Imported late, so that --help is instant.
    from . import reading, study

    try:
        if options.plot:
            _check_plot(options.plot)
        data = reading.two_classes(options.file, options.classes)
        found = study.run(
            data,
            seeds=options.seeds,
            epochs=options.epochs,
            key=options.key,
            bias=options.bias,
            curves=bool(options.plot),
        )
        print(json.dumps(found.report, indent=2) if options.json else _text(found.report))
        if options.plot:
            study.draw(found, options.plot)
    except (OSError, ValueError, MemoryError) as error:
        print("jaxmargin:", " ".join(str(error).split()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
