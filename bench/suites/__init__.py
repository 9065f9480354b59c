"""The suites. Contenders import their library when called, so that no process pays for another's."""

import importlib

from ..case import Case

DEFAULT = (
    "perceptron",
    "online",
    "projected_gradient",
    "rbf",
    "long_rows",
    "variants",
    "untuned",
    "untuned_variants",
    "untuned_online",
    "prediction",
    "linear",
    "large",
    "sweeps",
    "multiclass",
    "few_shot",
    "linear_svc",
    "many_classes",
    "functions",
    "estimators",
    "command",
    "scaling",
)
SUITES = (*DEFAULT, "accelerator", "accelerator_peers")


def load(name: str) -> list[Case]:
    return list(importlib.import_module(f"{__name__}.{name}").cases())
