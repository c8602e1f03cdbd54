import numpy as np
import pytest

from training.tasks import calibration


def test_a_model_that_is_too_sure_is_calibrated_for_other_rows():
    random = np.random.default_rng(0)
    logits = random.normal(1, 1.5, 12_000)
    scores, right = 1 / (1 + np.exp(-4 * logits - 2)), random.random(len(logits)) < 1 / (1 + np.exp(-logits))
    weights = calibration.fit(scores[:2000, None], right[:2000])
    assert calibration.report(scores[2000:], right[2000:])["error"] > 0.15
    assert calibration.report(calibration.apply(weights, scores[2000:, None]), right[2000:])["error"] < 0.03


@pytest.mark.parametrize(("right", "expected"), [(True, 9 / 10), (False, 1 / 10)])
def test_a_few_answers_that_are_all_alike_claim_no_certainty(right, expected):
    evidence = np.ones((8, 2))
    weights = calibration.fit(evidence, np.full(8, right))
    assert calibration.apply(weights, evidence) == pytest.approx(expected, abs=0.01)


def test_the_report_by_hand():
    found = calibration.report(np.array([1.0, 0.92, 0.55, 0.55]), np.array([True, False, True, True]))
    assert found["error"] == pytest.approx((0.92 + 0.9) / 4)
    by_least = {row["min_confidence"]: (row["coverage"], row["precision"]) for row in found["coverage"]}
    assert (by_least[0], by_least[0.9], by_least[0.99]) == ((1, 0.75), (0.5, 0.5), (0.25, 1))
