"""The staged search over hyper-parameters."""

from ccnf_torch.fitting.jobs import run_job
from ccnf_torch.fitting.search import Search


def test_stages_keep_best_values_and_skip_duplicates():
    spec = {"a": [1, 2], "in": {"b": [0, 5], "c": [3, 4, 7]}, "plain": ["x", "y"]}
    evaluated = []

    def evaluate(candidate, best):
        yield from ()
        evaluated.append((candidate["a"], *candidate["in"].values()))
        return abs(sum(evaluated[-1]) - 10.9), len(evaluated)

    best = run_job(Search(spec, [["a", "in.b"], ["in.*"]]).run(evaluate))
    assert best.spec == {"a": 2, "in": {"b": 5, "c": 4}, "plain": ["x", "y"]}
    assert len(evaluated) == len(set(evaluated)) == 8
    assert evaluated[best.result - 1] == (2, 5, 4)
