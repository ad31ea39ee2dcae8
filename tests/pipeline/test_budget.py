import pytest

from graphmill.pipeline.budget import Budget, fewest_returned
from graphmill.runtime.accuracy import Accuracy

RANKED = [f"layer{rank}" for rank in range(50)]


@pytest.mark.parametrize(
    ("guilty", "most_trials"),
    [([0], 1), ([0, 1, 2], 7), ([30], 11), ([49], 12), ([1, 6], 14)],
)
def test_only_the_guilty_layers_are_returned_wherever_they_rank(guilty, most_trials):
    wanted, trials = [RANKED[rank] for rank in guilty], []

    def holds(returned):
        trials.append(returned)
        return set(wanted) <= set(returned)

    assert fewest_returned(RANKED, holds) == wanted
    assert len(trials) <= most_trials


@pytest.mark.parametrize("count", [1, 2, 3, 50])
def test_all_are_returned_if_no_part_is_enough(count):
    assert fewest_returned(RANKED[:count], lambda _: False) == RANKED[:count]


def test_a_metric_that_is_not_a_number_misses():
    budget = Budget(None, float_score=0.9, max_drop=0.01)
    assert budget.miss(Accuracy(3, "y", 1, score=0.895)) is None
    assert "drops from 0.9 to 0.8" in budget.miss(Accuracy(3, "y", 1, score=0.8))
    assert budget.miss(Accuracy(3, "y", 1, score=float("nan")))
