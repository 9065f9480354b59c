"""What a saved model holds, by name, and how the files of earlier releases map onto that.

The names on the left are the format, and never change within a version. The attributes on the right are free to.
"""

from typing import Any

import numpy as np

from .._matrices.kernels import LINEAR

VERSION = 3

_COMMON = {"classes": "classes_", "n_features_in": "n_features_in_", "feature_names_in": "feature_names_in_"}
_PERCEPTRON = {
    **_COMMON,
    "coef": "coef_",
    "intercept": "intercept_",
    "kernel": "_kernel",
    "dual_coef": "dual_coef_",
    "support_vectors": "support_vectors_",
    "support": "_support",
    "dtype": "_dtype",
    "mistakes": "mistakes_",
    "updates": "updates_",
    "rounds": "rounds_",
    "last_mistake": "last_mistake_",
    "n_iter": "n_iter_",
    "status": "status_",
    "average": "_average",
    "unweighted": "_unweighted",
}
_MACHINE = {
    **_COMMON,
    "shape_fit": "shape_fit_",
    "kernel": "_kernel",
    "support": "support_",
    "n_support": "n_support_",
    "support_vectors": "support_vectors_",
    "dual_coef": "dual_coef_",
    "intercept": "intercept_",
    "w": "_w",
    "n_iter": "n_iter_",
    "status": "status_",
    "fit_status": "fit_status_",
    "gap": "gap_",
    "dtype": "_dtype",
}
FITTED = {
    **{name: _MACHINE | {"class_weight": "class_weight_"} for name in ("SVC", "NuSVC")},
    **{name: _MACHINE | {"epsilon": "epsilon_"} for name in ("SVR", "NuSVR")},
    "OneClassSVM": _MACHINE | {"offset": "offset_"},
    "SVCCV": {
        **_COMMON,
        "C": "C_",
        "gamma": "gamma_",
        "cv_results": "cv_results_",
        "best_index": "best_index_",
        "best_params": "best_params_",
        "best_score": "best_score_",
        "best_estimator": "best_estimator_",
        "n_splits": "n_splits_",
    },
    "LinearSVC": {
        **_COMMON,
        "coef": "coef_",
        "intercept": "intercept_",
        "n_iter": "n_iter_",
        "status": "status_",
        "gap": "gap_",
    },
    "Perceptron": _PERCEPTRON,
    "OnlinePerceptron": _PERCEPTRON,
}

# Version 1 held each estimator's attributes as they were. The public ones are today's names plus an underscore.
_PRIVATE_IN_VERSION_1 = {"_kernel": "kernel", "_w": "w", "_dtype": "dtype"}


def from_version_1(name: str, state: dict[str, Any], parameters: list[str]) -> dict[str, Any]:
    state = dict(state)
    sections: dict[str, Any] = {"parameters": {key: state.pop(key) for key in parameters if key in state}}
    fitted = {key: state.pop(f"{key}_") for key in FITTED[name] if f"{key}_" in state}
    if name == "SVC" and fitted:
        fitted |= {key: state[old] for old, key in _PRIVATE_IN_VERSION_1.items()}
    if name.endswith("Perceptron") and fitted:
        last = np.array_equal(fitted["coef"], state["_w"]) and np.array_equal(fitted["intercept"], state["_b"])
        averaged = not last or (sections["parameters"].get("average") and state["_w_sum"].any())
        kept = {"w": "_w", "b": "_b", "w_sum": "_w_sum", "b_sum": "_b_sum"}
        average = {key: state[old] for key, old in kept.items()} | {"rounds": fitted["rounds"]}
        fitted["average"] = average if averaged else None
        fitted["unweighted"] = np.zeros(len(fitted["classes"]), bool)
    other = {key: value for key, value in state.items() if not key.startswith("_")}
    return sections | {"fitted": fitted, "requests": {}, "other": other}


def from_version_2(name: str, sections: dict[str, Any]) -> dict[str, Any]:
    """Its Perceptrons were linear, and updated on their mistakes alone."""
    if not (name.endswith("Perceptron") and (fitted := sections["fitted"])):
        return sections
    return sections | {"fitted": fitted | {"kernel": LINEAR, "updates": fitted["mistakes"].copy()}}
