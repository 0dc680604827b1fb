"""The random sample stays true however people work through the queue. Entries go straight into the projection."""

import random
from itertools import count
from statistics import fmean

import pytest

from safla.learning.intervals import share_interval
from safla.learning.sampling import Stratum, sampled_accuracy, without_thin_end
from safla.projections.judged import JudgedEpisode
from safla.projections.labelling import Labelling
from safla.projections.provenance import Provenance
from safla.records.feedback import FeedbackEntry
from safla.records.iterations import DecisionEntry, ObservationEntry, ResultEntry
from safla.records.queue import OfferEntry

DECISION = {"observation": 0, "source": "model", "route": "best", "lessons": [], "cases": [], "strategy": None}
FEEDBACK = {"before": None, "truth": None, "known": False, "first": True, "capacity": 1, "reward": None, "steps": 1}
RUNS = 20


class Traffic:
    """Its model is unsure of exactly its mistakes, so the labels that are chosen to teach are all of wrong answers."""

    def __init__(self, seed):
        self.seed = seed
        self.dice = random.Random(seed)
        self.ids = count(1)
        self.labelling = Labelling()
        self.episodes = {}
        self.was_right = {}
        self.admitted = []

    def serve(self, tasks, accuracy):
        for _ in range(tasks):
            number = next(self.ids)
            place = {"id": number, "episode": f"run{self.seed}-{number}", "iteration": number}
            self.was_right[number] = self.dice.random() < accuracy
            seen = ObservationEntry(**place, step_number=0, jsd=0, lessons=[], text=str(number))
            decision = DecisionEntry(
                **place, **DECISION, version=0, seen=0, tokens=0, confidence=self.was_right[number]
            )
            result = ResultEntry(**place, decision=number, source="model", reward=None, done=True, steps=1)
            for entry in (seen, decision, result):
                self.labelling.pool.note(entry)
            self.episodes[number] = seen, decision

    def draw(self, labels):
        drawn = self.labelling.wanted().drawn[:labels].tolist()
        for number in drawn:
            self.labelling.note_offer(OfferEntry(id=next(self.ids), decision=number, reason="drawn"))
        return drawn

    def label(self, numbers):
        for number in numbers:
            seen, decision = self.episodes[number]
            score = float(self.was_right[number])
            given = {"episode": decision.episode, "decision": number, "score": score, "mean": score}
            feedback = FeedbackEntry(**FEEDBACK, **given, late=True, is_label=True)
            self.admitted += self.labelling.note_feedback(
                JudgedEpisode(seen, decision, feedback, Provenance("developer", None))
            )

    def sampled(self):
        return sampled_accuracy(self.labelling.strata(self.was_right))


def doubted_first(traffic):
    traffic.serve(400, 0.7)
    traffic.label(traffic.labelling.wanted().doubted[:100].tolist())
    traffic.label(traffic.draw(70))


def keen_at_first(traffic):
    for tasks, accuracy, labels in [(100, 1, 60), (400, 0.6, 50)]:
        traffic.serve(tasks, accuracy)
        traffic.label(traffic.draw(labels))


def a_sheet_that_comes_back_a_day_late(traffic):
    sheet = []
    for accuracy in (0.9, 0.8, 0.7):
        traffic.serve(150, accuracy)
        traffic.label(sheet)
        sheet = traffic.draw(35)
    traffic.label(sheet)


@pytest.mark.parametrize("reviewer", [doubted_first, keen_at_first, a_sheet_that_comes_back_a_day_late])
def test_the_estimate_is_unbiased_and_its_interval_covers_the_truth(reviewer):
    errors = []
    covered = []
    for seed in range(RUNS):
        traffic = Traffic(seed)
        reviewer(traffic)
        sampled = traffic.sampled()
        truth = fmean(traffic.was_right.values())
        errors.append(sampled.accuracy - truth)
        covered.append(sampled.interval[0] <= truth <= sampled.interval[1])
        assert (sampled.labels, sampled.skipped) == (len(traffic.admitted), 0)
    assert abs(fmean(errors)) < 0.03
    assert fmean(covered) >= 0.9


def test_what_is_passed_over_widens_the_interval_and_comes_back_first():
    traffic = Traffic(0)
    traffic.serve(500, 0.7)
    drawn = traffic.draw(100)
    passed_over = [number for number in drawn[:-1] if not traffic.was_right[number]]
    traffic.label([number for number in drawn if number not in passed_over])
    sampled = traffic.sampled()
    assert sampled.skipped == len(passed_over)
    assert sampled.interval[0] < fmean(traffic.was_right.values()) < 0.95 < sampled.accuracy
    traffic.serve(500, 0.7)
    assert traffic.labelling.wanted().owed.tolist() == passed_over


def test_one_stratum_gives_wilsons_interval():
    assert sampled_accuracy([Stratum(5000, 85, 15, 0)]).interval == pytest.approx(share_interval(85, 100))


def test_a_burst_of_traffic_waits_for_ten_labels():
    before = Stratum(200, 90, 10, 0)
    assert without_thin_end([before, Stratum(5000, 8, 1, 0)]) == [before]
    for later in (Stratum(5000, 9, 1, 0), Stratum(5, 1, 0, 0)):
        assert without_thin_end([before, later]) == [before, later]
