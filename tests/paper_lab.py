"""A study that is carried out on paper: the real plan, with a formula in place of training."""

import functools
import random
import zlib
from dataclasses import dataclass, field, replace

from capsweep.planning import admission
from capsweep.planning.decisions import Pointer, UsedUp
from capsweep.planning.facts import Facts
from capsweep.planning.plan import plan
from capsweep.planning.runs import Score, StoredRun
from capsweep.planning.scores import shown_scores
from capsweep.planning.spec import CLASS_NAMES, RowSpec
from capsweep.planning.usage import usages
from capsweep.study.configs import make_config
from capsweep.study.space import Choices

RATES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
HELPER = "mine:build helper.py"


class Killed(Exception):
    pass


@dataclass(frozen=True)
class Asked:
    """What a user can edit. With no `rates` there is no search."""

    name: str = "row"
    rates: tuple = RATES
    beta: float = 1.0
    seeds: int = 1
    trials: int = 3
    finalists: int = 1
    trial_seeds: int = 1
    pruner: str = "asha"
    epochs: int = 2
    code: str = "code"
    helper: str = "helper"
    classes: str = "classes"
    images: str = "images"
    test: bool = True


@functools.cache
def config_of(rate, beta, epochs):
    return make_config({"train.lr": rate, "train.beta": beta, "train.epochs": epochs})


def space_of(asked):
    def at(chosen):
        rate = chosen.get("train.lr", 0.01)
        key = f"{rate}/{asked.beta}/{asked.epochs}/{asked.code}"
        return config_of(rate, asked.beta, asked.epochs), key

    version = str((asked.rates, asked.beta, asked.epochs, asked.code))
    return admission.Space(asked.name, version, {"train.lr": Choices(asked.rates)}, at)


@functools.cache
def row_of(asked):
    space = space_of(asked)
    config, key = space.at({})
    settings = _tree(config.train.beta, asked.epochs) | {"seeds": list(range(asked.seeds))}
    if asked.rates:
        settings["search"] = {
            "sampler": "tpe",
            "finalists": asked.finalists,
            "finalist_seeds": 1,
            "seeds": asked.trial_seeds,
            "pruner": asked.pruner,
        }
    return RowSpec(
        settings=settings,
        version=space.version,
        key="" if asked.rates else key,
        trials=min(asked.trials, len(asked.rates)),
        fewest_epochs=asked.epochs,
        read={HELPER: asked.helper, CLASS_NAMES: asked.classes},
        tests={"test": asked.images},
        scores_tests=asked.test,
    )


@functools.cache
def _tree(beta, epochs):
    return config_of(0.01, beta, epochs).model_dump(mode="json")


def error_of(key, helper, seed, epoch):
    return zlib.crc32(f"{key}{helper}{seed}{epoch}".encode()) % 1000 / 10


def first_unused(asked, trials):
    """A sampler whose order depends on nothing but the space."""
    tried = {trial.proposal.chosen["train.lr"] for trial in trials}
    for rate in _shuffled(asked.rates):
        if rate not in tried:
            return {"train.lr": rate}
    return None


@functools.cache
def _shuffled(rates):
    return random.Random(0).sample(rates, len(rates))


@dataclass
class PaperLab:
    """`written` is the disk. A kill comes right after one of its entries."""

    error: object = error_of
    sampler: object = first_unused
    written: list = field(default_factory=list)
    trained: list = field(default_factory=list)  # each epoch, with all that determined it
    earlier: Asked | None = None
    writes_left: int = -1

    def run(self, asked, row=None, space=None):
        """Returns the plan, once it is empty."""
        self.asked, self.row = asked, row or row_of(asked)
        self.facts = Facts(self.written)
        space = space or space_of(asked)
        if self.row.search:
            self._write(*admission.own_trials(space, self.facts))
        if self.earlier and self.earlier.name != asked.name:
            origin = admission.Origin(self.earlier.name, row_of(self.earlier), self.facts)
            if self.row.search and origin.row.search:
                self._write(*admission.inherited_trials(space, self.row, self.facts, origin))
        self.earlier = asked
        while True:
            answer = plan(asked.name, self.row, self.facts)
            if answer.decisions:
                self._write(*answer.decisions)
            elif answer.work:
                self._take_a_step(answer.work[0])
            elif answer.new_trials:
                self._propose(space, answer.trials)
            else:
                self.plan = answer
                return answer

    def table(self):
        """All that a user would see of the row, but for the numbers of its trials."""
        lines = []
        for used in usages(self.asked.name, self.row.search, self.plan, self.facts):
            if used.stage != "superseded":
                scores = shown_scores(used.run, self.row, self.facts)
                curve = [line["val_error"] for line in used.run.history[: used.epochs]]
                lines.append(
                    (used.stage, used.run.key, used.place.seed, used.status, curve, scores)
                )
        return sorted(lines, key=lambda line: line[:3])

    def _propose(self, space, trials):
        chosen = self.sampler(self.asked, trials)
        if chosen is None:
            most = self.row.search.max_params
            ended = UsedUp(
                row=space.row, version=space.version, trials=len(trials), max_params=most
            )
            self._write(ended)
            return
        read = {HELPER: self.asked.helper} if trials else {}
        self._write(space.proposal(self.facts.log(space.row).next_trial(), chosen, read))

    def _take_a_step(self, work):
        if not work.trains:
            self._score(work.slots[0].run, work)
            return
        new = [slot for slot in work.slots if slot.run is None]
        for slot in new:
            read = {CLASS_NAMES: self.asked.classes} if slot.place.final else {}
            run = StoredRun(
                name=slot.name or str(slot.place),
                key=work.key,
                place=slot.place,
                chosen=work.chosen,
                config=work.config,
                data="",
                read=read,
            )
            if slot.name is None:
                self._write(Pointer(place=slot.place, key=work.key, run=run.name))
            self._write(run)
        if not new:
            self._train(min((slot.run for slot in work.slots), key=lambda r: len(r.history)), work)

    def _train(self, run, work):
        epoch = len(run.history) + 1
        error = self.error(run.key, self.asked.helper, run.seed, epoch)
        read = run.read | {HELPER: self.asked.helper}
        self.trained.append((run.address, epoch, *sorted(read.values())))
        if error is None:
            self._write(replace(run, read=read, status="failed", diverged=True))
            return
        line = {"val_error": error, "val_loss": 1.0, "seconds": 0.0}
        status = "done" if epoch == work.config.train.epochs else "running"
        self._write(replace(run, read=read, history=[*run.history, line], status=status))

    def _score(self, run, work):
        assert work.test_sets == ["test"] and run.place.final
        error = error_of(run.key + self.asked.images, run.read[HELPER], run.seed, 0)
        self._write(
            Score(
                run=run.name,
                finished=run.updated,
                test_set="test",
                images=self.asked.images,
                attributes="",
                metric_digests={},
                values={"test_error": error},
                predictions={},
                made=0,
            )
        )

    def _write(self, *facts):
        if facts:
            self.written += facts
            self.facts.add_all(facts)
            self.writes_left -= 1
            if self.writes_left == 0:
                raise Killed
