import random

from support.records import begun, reported, started
from sweep.policy.history import observe
from sweep.policy.suggestions import InlineSearcher, Suggestions
from sweep.record import events as ev
from sweep.record.state import SweepState


class Counting:
    def suggest(self, history):
        return {"x": len(history)}


def test_the_searchers_history_equals_the_record_whenever_it_is_asked():
    rng, record, searcher = random.Random(0), SweepState(), InlineSearcher(Counting())
    record.apply_all([started(direction="max", max_time=1e9)])
    record.apply(ev.WarmStarted({"x": -1}, "pruned", [(1, 2.0)], time=0))
    suggestions = Suggestions(searcher, record)
    for number in range(200):
        assert suggestions.take(now=0) == {"x": number + 1}
        assert searcher.history[0].losses == [-2.0]
        assert searcher.history[1:] == [observe(record, trial) for trial in record.trials]
        record.apply_all(begun(number))
        for trial in (t for t in record.trials if not t.finished and rng.random() < 0.5):
            record.apply(reported(trial.number, rng.randint(1, 4), rng.random()))
            if rng.random() < 0.3:
                record.apply(ev.TrialEnded(trial.number, rng.choice(["pruned", "failed"]), time=3))
