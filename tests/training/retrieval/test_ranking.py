"""The evidence and the weights, on seeded random data."""

import numpy as np
import pyarrow as pa
import pytest

from pipeline.bm25 import Bm25, highest
from training.retrieval.fields import EVIDENCE, QUESTIONS, Field, candidates
from training.retrieval.names import Reading
from training.retrieval.weights import Case, Weights, fit
from training.tasks import calibration


@pytest.mark.parametrize("seed", range(5))
def test_the_highest_are_those_of_a_stable_sort(seed):
    scores = np.random.default_rng(seed).integers(5, size=40).astype(np.float32)
    for count in (1, 7, 40, 50):
        assert highest(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()


@pytest.mark.parametrize("left_out", [0, 3, 8])
def test_a_question_that_is_left_out_gives_the_vectors_evidence_of_an_index_without_it(left_out):
    entries = np.repeat([0, 1, 2], 3)
    vectors = np.random.default_rng(0).integers(0, 127, (9, 16), np.int8)

    def evidence(kept, **options):
        field = Field(pa.table({"entry": entries[kept]}), Bm25.of([["a"]] * len(kept)), vectors[kept])
        found = candidates({QUESTIONS: field}, Reading("", ["b"], {}), vectors[left_out], 3, **options)
        return found.evidence[:, : EVIDENCE.index("answer_vector")]

    assert evidence(np.arange(9), left_out=left_out) == pytest.approx(evidence(np.delete(range(9), left_out)), abs=1e-3)


def test_fitted_weights_find_the_evidence_that_tells_and_are_calibrated():
    random = np.random.default_rng(0)
    cases = []
    for _ in range(3000):
        evidence = random.normal(size=(6, 2))
        right = (2 * evidence[:, 0] + random.gumbel(size=6)).argmax()
        cases.append(Case(evidence, np.arange(6) == right))
    weights = fit(cases[:1000], Weights([1, 1], 0))
    assert weights.of_evidence == pytest.approx([2, 0], abs=0.25)
    confidences = np.concatenate([weights.confidences(weights.scores(case.evidence)) for case in cases[1000:]])
    assert calibration.report(confidences, np.concatenate([case.are_right for case in cases[1000:]]))["error"] < 0.02
