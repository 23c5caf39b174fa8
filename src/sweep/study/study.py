"""The points of a sweep and their one ranking. Winner, front, rivals and keepers are read here."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile
from operator import attrgetter
from typing import Generic

from sweep.study.objective import Objective
from sweep.study.point import Point, T
from sweep.study.reports import Reason

_PLACE, _DISTANCE = attrgetter("place"), attrgetter("distance")


@dataclass
class _Index(Generic[T]):
    """What follows from the runs, for each point that is not stale."""

    points: dict[int, Point[T]] = field(default_factory=dict)
    ranked: list[Point[T]] = field(default_factory=list)
    near: list[Point[T]] = field(default_factory=list)
    front: list[Point[T]] | None = None  # of the closed points; None: to be found again
    open: set[int] = field(default_factory=set)  # points with a run or a repeat to come
    scored: set[int] = field(default_factory=set)
    stale: set[int] = field(default_factory=set)


@dataclass
class Study(Generic[T]):
    """Told of each change to a run. A read then costs only what has changed since the last."""

    objective: Objective = field(default_factory=Objective)
    runs: list[T] = field(default_factory=list)  # by number
    members: dict[int, list[int]] = field(default_factory=dict)  # each point's runs, by its first
    dropped: dict[int, Reason] = field(default_factory=dict)  # points that get no more repeats
    confirmed: set[int] = field(default_factory=set)  # points that get all of them
    _index: _Index[T] = field(default_factory=_Index, compare=False, repr=False)

    def add(self, run: T) -> None:
        self.runs.append(run)
        self.members.setdefault(run.point, []).append(run.number)
        self.changed(run.point)

    def changed(self, point: int) -> None:
        self._index.stale.add(point)

    def rescore(self, objective: Objective) -> None:
        """Score and rank everything again."""
        self.objective, self._index = objective, _Index(stale=set(self.members))
        for run in self.runs:
            run.rescore(objective)

    def point(self, number: int) -> Point[T]:
        return self._current().points[number]

    def points(self) -> list[Point[T]]:
        return list(map(self._current().points.__getitem__, self.members))

    def open_points(self) -> list[int]:
        """List the points that have a run or a repeat to come."""
        return sorted(self._current().open)

    def ranked(self) -> Iterator[Point[T]]:
        """Go through the points that can win, best first."""
        return iter(self._current().ranked if self.objective.decided else ())

    def ranking(self) -> list[T]:
        """List the runs that can win, best first. With repeats, one stands for each point."""
        return [point.trial for point in self.ranked()]

    @property
    def best(self) -> T | None:
        return next((point.trial for point in self.ranked()), None)

    def tied(self) -> list[int]:
        """List the other points that have the winner's score."""
        ranked = self.ranked()
        if (best := next(ranked, None)) is None:
            return []
        return [p.number for p in takewhile(lambda p: p.place[:2] == best.place[:2], ranked)]

    def nearest(self) -> Iterator[Point[T]]:
        """Go through the points that have a score and cannot win, the nearest first."""
        return iter(self._current().near if self.objective.decided else ())

    def front(self) -> list[T]:
        """List the best trade-offs between several objectives, in the order of the first."""
        return [point.trial for point in self.front_points()]

    def front_points(self) -> list[Point[T]]:
        if not (self.objective.others and self.objective.decided):
            return []
        index = self._current()
        front = list(self.closed_front())
        for point in map(index.points.__getitem__, index.open):
            if point.eligible:
                self._join_front(front, point)
        return front

    def is_on_front(self, point: int) -> bool:
        own, front = self.point(point), self.front_points()
        at = bisect_left(front, own.place, key=_PLACE) if own.eligible else len(front)
        return front[at : at + 1] == [own]

    def closed_front(self) -> list[Point[T]]:
        """Give the front of the points that have nothing more to run."""
        index = self._current()
        if index.front is None:
            index.front = []
            for point in self.closed(index.ranked) if self.objective.others else ():
                self._join_front(index.front, point)
        return index.front

    def closed(self, points: Iterable[Point[T]]) -> Iterator[Point[T]]:
        return (point for point in points if point.number not in self._index.open)

    def keepers(self, most: int) -> set[int]:
        """Name the points whose finished runs keep the checkpoint of their score.

        Those are the front, the top `most`, and points whose repeats go on. Where few can win, the
        nearest make up the number, as a constraint may yet be eased.
        """
        index = self._current()
        top = islice(self.closed(chain(index.ranked, index.near)), most)
        going_on = index.open if most or self.objective.others else ()
        return {*(point.place[-1] for point in chain(self.closed_front(), top)), *going_on}

    @property
    def scored(self) -> bool:
        """Whether any run has a sound score, be it one that cannot win."""
        return bool(self._current().scored)

    def may_complete(self, point: int) -> bool:
        """Say whether a point has, or may yet get, a score from each of its repeats."""
        runs = (self.runs[number] for number in self.members[point])
        spoilt = any(run.finished and run.status != "completed" for run in runs)
        return not (spoilt or point in self.dropped)

    def lacks_only_stopped(self, point: int, retried: Collection[int] = ()) -> bool:
        """Say whether a point could complete with its stopped repeats, and these retried runs."""
        runs = (self.runs[number] for number in self.members[point] if number not in retried)
        sound = (not r.finished or r.status == "completed" or r.reason == "race" for r in runs)
        return point not in self.dropped and all(sound)

    def missing_repeats(self, point: int) -> list[int]:
        """List the repeats that a point is yet to start."""
        runs = {self.runs[number].repeat for number in self.members[point]}
        missing = [repeat for repeat in range(self.objective.repeats) if repeat not in runs]
        return missing if missing and self.may_complete(point) else []

    def _current(self) -> _Index[T]:
        index = self._index
        while index.stale:
            self._update(index, index.stale.pop())
        return index

    def _update(self, index: _Index[T], number: int) -> None:
        if (old := index.points.get(number)) and old.by_repeat:
            among, key = (index.ranked, _PLACE) if old.eligible else (index.near, _DISTANCE)
            del among[bisect_left(among, key(old), key=key)]
            if index.front and number not in index.open and old in index.front:
                index.front = None  # those that it had beaten may come back
        runs = [self.runs[each] for each in self.members[number]]
        index.points[number] = point = Point.of(self.objective, runs)
        is_open = not all(run.finished for run in runs) or bool(self.missing_repeats(number))
        scored = bool(point.by_repeat) or any(run.can_win for run in runs)
        (index.open.add if is_open else index.open.discard)(number)
        (index.scored.add if scored else index.scored.discard)(number)
        if point.eligible:
            insort(index.ranked, point, key=_PLACE)
            if index.front is not None and self.objective.others and not is_open:
                self._join_front(index.front, point)
        elif point.by_repeat:
            insort(index.near, point, key=_DISTANCE)

    def _join_front(self, front: list[Point[T]], point: Point[T]) -> None:
        """Add a point unless it is beaten. In this order, only an earlier one can beat a later."""
        at = bisect_left(front, point.place, key=_PLACE)
        # With two objectives the second falls along the front, so only neighbours matter.
        two = len(self.objective.others) == 1
        if any(each.beats(point) for each in front[max(at - 1, 0) if two else 0 : at]):
            return
        if two:
            beaten = takewhile(lambda i: point.beats(front[i]), range(at, len(front)))
            front[at : at + len(list(beaten))] = [point]
        else:
            front[at:] = [point, *(each for each in front[at:] if not point.beats(each))]
