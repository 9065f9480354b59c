import pytest
from sklearn.utils.estimator_checks import check_estimator

import jaxmargin as jm

EQUIVALENCE = ("check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data")
SVC_FAILURES = dict.fromkeys(
    EQUIVALENCE, "As in scikit-learn, gamma='scale' ignores weights, and tol is far above the check's 1e-7."
)
NU_FAILURES = {
    **SVC_FAILURES,
    "check_class_weight_classifiers": "As in scikit-learn, class_weight changes nothing.",
}
PERCEPTRON_FAILURES = {
    **dict.fromkeys(EQUIVALENCE, "One update of twice the size is not two rounds, and the check reorders the rows."),
    "check_class_weight_classifiers": "Weights 1e7 apart freeze w wherever the heavy class's last mistake left it.",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "failures"),
    [
        (jm.SVC(), SVC_FAILURES),
        (jm.SVCCV(Cs=[0.1, 10.0], cv=2), SVC_FAILURES),
        (jm.NuSVC(), NU_FAILURES),
        (jm.SVR(), SVC_FAILURES),
        (jm.NuSVR(), SVC_FAILURES),
        (jm.OneClassSVM(), SVC_FAILURES),
        (jm.LinearSVC(), dict.fromkeys(EQUIVALENCE, "As in scikit-learn, tol is far above the check's 1e-7.")),
        (jm.Perceptron(), PERCEPTRON_FAILURES),
        (jm.OnlinePerceptron(), PERCEPTRON_FAILURES),
        (jm.OnlinePerceptron(kernel="rbf", rule=jm.rules.PassiveAggressive(1.0), average=True), PERCEPTRON_FAILURES),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learns_checks(estimator, failures):
    results = check_estimator(estimator, expected_failed_checks=failures)
    assert sum(result["status"] == "passed" for result in results) > 40
