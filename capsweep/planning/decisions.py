"""What a study has decided, as entries of a log that is only appended to."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from capsweep.planning.runs import Place
from capsweep.study.schema import Config


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """A trial is part of one version of a row's search.

    When the row changes, a trial that still fits gets another proposal, for the new version.
    """

    kind: Literal["proposal"] = "proposal"
    row: str
    version: str
    trial: int
    key: str
    chosen: dict[str, Any]
    config: Config
    read: dict[str, str] = field(default_factory=dict)  # by the runs that the sampler had seen


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """A trial has been judged up to an epoch. It is not judged there again."""

    kind: Literal["verdict"] = "verdict"
    row: str
    trial: int
    epoch: int
    outcome: Literal["goes on", "behind", "out of time", "finished"]
    cause: str = ""


@dataclass(frozen=True, kw_only=True)
class Grant:
    """Under `curves`: a round of a trial's seeds is to be trained up to the epoch `stop`."""

    kind: Literal["grant"] = "grant"
    row: str
    trial: int
    round: int
    start: int  # where the grant before it stopped
    stop: int


@dataclass(frozen=True, kw_only=True)
class BestKnown:
    """Under `curves`: the best that earlier runs knew when this version of the search began."""

    kind: Literal["best known"] = "best known"
    row: str
    version: str
    chosen: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Pick:
    """Under `curves`: within these limits, the searcher had nothing more to ask for."""

    kind: Literal["pick"] = "pick"
    row: str
    trial: int | None  # `None` if nothing has worked
    knowledge: str  # a digest of its rules, and of what it had been granted
    trials: int | None
    budget: float | None
    out_of_time: bool


@dataclass(frozen=True, kw_only=True)
class Clock:
    """How long a search had run, over all its starts, while a trial was under way."""

    kind: Literal["clock"] = "clock"
    row: str
    trial: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class UsedUp:
    """After so many trials, the sampler found no new config."""

    kind: Literal["used up"] = "used up"
    row: str
    version: str
    trials: int
    max_params: int | None


@dataclass(frozen=True, kw_only=True)
class Winner:
    """It stands while the rules and the trials are the same, even if a run is trained again."""

    kind: Literal["winner"] = "winner"
    row: str
    trial: int
    rules: str
    among: list[int]
    granted: int = 0  # epochs, to all of them, under `curves`


@dataclass(frozen=True, kw_only=True)
class Pointer:
    """The run that fills a place. Reuse is two places that point to one run."""

    kind: Literal["pointer"] = "pointer"
    place: Place
    key: str
    run: str | None  # `None` holds the place for a run that another study has

    @property
    def row(self) -> str:
        return self.place.row


@dataclass(frozen=True, kw_only=True)
class EarlierWinner:
    """Of a row that this one was renamed or copied from: a config that saw these test images."""

    kind: Literal["earlier winner"] = "earlier winner"
    row: str
    key: str
    images: str


Decision = (
    Proposal
    | Verdict
    | Grant
    | BestKnown
    | Pick
    | Clock
    | UsedUp
    | Winner
    | Pointer
    | EarlierWinner
)
Pointers = dict[int, Pointer]  # by seed


class RowLog:
    """One row's decisions, replayed. A later entry on the same subject replaces the earlier."""

    def __init__(self) -> None:
        self.proposals: dict[str, dict[int, Proposal]] = defaultdict(dict)  # by version and trial
        self.last_proposals: dict[int, Proposal] = {}  # by trial, of any version
        self.verdicts: dict[int, Verdict] = {}
        self.grants: dict[int, dict[int, Grant]] = defaultdict(dict)  # by trial and round
        self.order: list[tuple[int, int]] = []  # trials and rounds, by their first grants
        self.best_known: dict[str, BestKnown] = {}  # by version
        self.picks: list[Pick] = []
        self.seconds: dict[int, float] = {}
        self.used_up: set[UsedUp] = set()
        self.winners: list[Winner] = []
        self.search_runs: dict[int | None, Pointers] = defaultdict(dict)  # by trial
        self.final_runs: dict[tuple[int | None, int], Pointers] = defaultdict(dict)  # and revision
        self.earlier_winners: set[EarlierWinner] = set()

    def add(self, decision: Decision) -> None:
        match decision:
            case Proposal():
                self.proposals[decision.version][decision.trial] = decision
                self.last_proposals[decision.trial] = decision
            case Verdict():
                self.verdicts[decision.trial] = decision
            case Grant():
                if decision.round not in self.grants[decision.trial]:
                    self.order.append((decision.trial, decision.round))
                self.grants[decision.trial][decision.round] = decision
            case BestKnown():
                self.best_known[decision.version] = decision
            case Pick():
                self.picks.append(decision)
            case Clock():
                self.seconds[decision.trial] = decision.seconds
            case UsedUp():
                self.used_up.add(decision)
            case Winner():
                self.winners.append(decision)
            case Pointer(place=place) if place.final:
                self.final_runs[place.trial, place.revision][place.seed] = decision
            case Pointer(place=place):
                self.search_runs[place.trial][place.seed] = decision
            case EarlierWinner():
                self.earlier_winners.add(decision)

    def pointers(self) -> list[Pointer]:
        found: list[Pointer] = []
        for group in [*self.search_runs.values(), *self.final_runs.values()]:
            found += group.values()
        return found

    def next_trial(self) -> int:
        """Numbers are never used again, so a superseded trial keeps its own."""
        return max(self.last_proposals, default=-1) + 1
