"""What a study and its workers tell each other of the fast paths' self-tests. Needs no torch."""

from dataclasses import dataclass, field
from typing import Any

Verdicts = dict[str, dict[str, Any]]  # each a `PathVerdict`'s fields, by a digest of what it covers


@dataclass(frozen=True)
class Allowance:
    """The verdicts that a study has, and the time in which a job may add to them."""

    verdicts: Verdicts = field(default_factory=dict, repr=False)
    seconds: float = 0
    spent: float = 0  # by the study's earlier tests


@dataclass(frozen=True)
class Findings:
    """The verdicts that a job has used, those that it has done without, and its tests' time."""

    verdicts: Verdicts = field(default_factory=dict, repr=False)
    lacking: frozenset[str] = frozenset()
    seconds: float = 0
