"""One study's share. If not every study fits, they take turns, which end between two epochs."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from capsweep.executors.sharing.board import Board
from capsweep.executors.sharing.division import Amounts, Claim, divide, free_for
from capsweep.formatting import count
from capsweep.messages import say, say_once

FIRST_TURN_SECONDS = 60  # each turn is twice as long as the last, since workers are slow to start
_LONGEST_TURN_SECONDS = 600
_STUCK_SECONDS = 120


class Share:
    """`allowed` is how many runs the study may keep, and `room` how many it may have by now."""

    def __init__(
        self, board: Board, name: str, ray: str, clock: Callable[[], float] = time.time
    ) -> None:
        self.allowed = math.inf
        self.room = math.inf
        self.is_alone = True
        self._board = board
        self._name = name
        self._ray = ray
        self._clock = clock
        self._place = clock()
        self._turn_seconds = FIRST_TURN_SECONDS
        self._turn_began: float | None = None
        self._is_placed = False

    def update(self, total: Amounts, needs: Amounts, wanted: int, held: int) -> None:
        if not held:
            self._turn_began = None
            self._is_placed = False
        elif self._turn_began is None:
            self._turn_began = self._clock()
        claim = Claim(self._name, self._ray, dict(needs), wanted, held, self._place)
        if self._is_stuck():
            claim = replace(claim, needs={kind: total[kind] for kind in needs}, wanted=1, held=0)
        self._board.post(claim)
        others = self._board.others()
        was_allowed = self.allowed
        self.is_alone = not others
        if self.is_alone or not wanted:
            self.allowed = self.room = math.inf
            return

        shares = divide(total, [claim, *others])
        self.allowed = shares[self._name]
        self.room = min(self.allowed, max(held, free_for(claim, total, others)))
        if any(other.wanted and not shares[other.id] for other in others):
            self._end_the_turn_if_due()
        if was_allowed and not self.allowed:
            say("Other studies have all the room. This one waits for its turn")
        elif self.allowed and not was_allowed:
            say("It is this study's turn")
        elif 0 < self.allowed < wanted:
            say_once(f"Sharing with other studies: {count(shares[self._name], 'run')} at once")

    def note_progress(self) -> None:
        """A worker has answered, so Ray has found it a place. The turn counts from here."""
        if not self._is_placed:
            self._is_placed = True
            self._turn_began = self._clock()

    def _is_stuck(self) -> bool:
        """A share can lie in pieces over the nodes. The study then asks for a turn alone."""
        if self._is_placed or self._turn_began is None:
            return False
        return self._clock() - self._turn_began > _STUCK_SECONDS

    def _end_the_turn_if_due(self) -> None:
        if self._turn_began is None or not self._is_placed or not self.allowed:
            return
        if self._clock() - self._turn_began > self._turn_seconds:
            self._place = self._turn_began = self._clock()
            self._turn_seconds = min(2 * self._turn_seconds, _LONGEST_TURN_SECONDS)
