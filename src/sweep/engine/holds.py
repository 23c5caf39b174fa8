"""Keeps Ray from giving out the GPUs that are set aside, by holding them.

Ray cannot be asked for a given GPU. So holders, which reserve a GPU and nothing else, are requested
on its node one after the other until one gets it. The others are then given back.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sweep.engine.planning import Planning
from sweep.placement.model import Gpu
from sweep.placement.packing import UNIT
from sweep.placement.room import Seat

_PATIENCE = 15.0  # seconds in which a holder is granted, unless other work has taken the GPU
_LEAST_SHARE = 0.01


@dataclass
class _Holder:
    wanted: Gpu
    share: float
    asked: float
    got: Gpu | None = None


class Holds:
    def __init__(
        self, planning: Planning, is_live: Callable[[str], bool], clock: Callable[[], float]
    ) -> None:
        self._planning, self._is_live, self._clock = planning, is_live, clock
        self._holders: dict[str, _Holder] = {}  # by the names of their requests
        self._given_up: set[Gpu] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._holders

    @property
    def pending(self) -> int:
        return sum(holder.got is None for holder in self._holders.values())

    def unheld(self, seats: Iterable[Seat]) -> dict[Gpu, float]:
        """Give the share that Ray could give out, of each GPU that is set aside."""
        gpus = sorted(g for g in self._planning.aside - self._given_up if self._is_live(g[0]))
        if not gpus:
            return {}
        held: Counter[Gpu | None] = Counter()
        shares = [(gpu, min(seat.shape.gpus, 1)) for seat in seats for gpu in seat.gpus]
        for gpu, share in (*shares, *((each.got, each.share) for each in self._holders.values())):
            held[gpu] += round(share * UNIT)
        left = {gpu: (UNIT - held[gpu]) / UNIT for gpu in gpus}
        return {gpu: share for gpu, share in left.items() if share >= _LEAST_SHARE}

    def request(self, name: str, gpu: Gpu, share: float) -> None:
        self._holders[name] = _Holder(gpu, share, self._clock())

    def keeps(self, name: str, got: Gpu, unheld: Callable[[], dict[Gpu, float]]) -> bool:
        """Note which GPU a holder has, and say whether it is to go on holding that."""
        holder = self._holders[name]
        holder.got = got
        if got not in self._planning.aside and holder.wanted not in unheld():
            del self._holders[name]
        return name in self._holders

    def lose(self, name: str) -> None:
        holder = self._holders.pop(name)
        if holder.got is None:  # or one that cannot start would be asked for without end
            self._given_up.add(holder.wanted)

    def note_free(self, gpus: Iterable[Gpu]) -> None:
        """Note that a slot has left these GPUs, so that a holder may get them now."""
        self._given_up.difference_update(gpus)

    def withdraw(self, ungranted: Iterable[str]) -> list[str]:
        """Drop and name the holders that have waited in vain."""
        waiting = (name for name in ungranted if name in self and not self._holders[name].got)
        late = [name for name in waiting if self._clock() - self._holders[name].asked > _PATIENCE]
        for name in late:
            self.lose(name)
        return late
