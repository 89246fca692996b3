"""Scoring a model on validation, and a finished one on the test sets."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from capsweep.data.crops import for_prediction
from capsweep.data.generated_sets import rotated
from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import Splits
from capsweep.data.test_sets import changed_alike
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import class_metrics, cost, diagnostics, probing
from capsweep.evaluation.attacks import AttackedLoader
from capsweep.evaluation.classification import MOST_KEPT, Evaluation, auroc, evaluate, per_image
from capsweep.evaluation.inference import can_sample, mutual_information, over_crops, predictor
from capsweep.evaluation.prediction_columns import prediction_columns
from capsweep.metrics import (
    CLASS_METRICS,
    IMAGES,
    LATENCY,
    MI_AUROC,
    MUTUAL_INFORMATION,
    POSITIVES,
    ROUTING,
    THRESHOLD,
    metric_of,
)
from capsweep.models.capsnet import CapsNet
from capsweep.models.unsupervised.probed import MAIN_PROBE, Probed
from capsweep.records.checkpoint import MATCHED, Snapshots
from capsweep.records.predictions import ClassResults, to_parquet
from capsweep.records.record import TestResults
from capsweep.study.own_metrics import own_metrics
from capsweep.study.schema import Config

_MOST_VALIDATION_PAIRS = 2  # for each digit
_MOST_TRAINING_IMAGES = 5000  # for the training error
_DRAWS = 10  # for the mutual information, unless `train.eval_samples` has several
_BATCH_FACTOR = 2  # without gradients, that still needs less memory than a training step


def test_scores(
    net: nn.Module,
    snapshots: Snapshots,
    config: Config,
    data: Splits,
    group: WorkerGroup,
    seed: int,
    names: Sequence[str] | None = None,
) -> TestResults:
    """`Scorer.tests` and, under `data.match_on_test`, the errors of the model as it was matched.

    The scores of the model itself go with the main test set.
    """
    scorer = Scorer(net, config, data, group)
    results = scorer.tests(names)
    if "test" in results.digests:
        results.scores.update(scorer.of_the_classes())
    if config.data.match_on_test:
        with snapshots.lent(MATCHED, net):
            scores = Scorer(net, config, data, group).tests(names).scores
        for key, value in scores.items():
            if key.endswith("_error"):
                results.scores[f"matched_{key}"] = value
    if "test" in results.digests:
        results.scores.update(Scorer(net, config, data, group).of_the_model(seed))
    return results


class Scorer:
    """Scores a model with the weights that it has when the scorer is made."""

    def __init__(self, net: nn.Module, config: Config, data: Splits, group: WorkerGroup) -> None:
        self.net = net
        self.config = config
        self.data = data
        self.group = group
        self.own = own_metrics(config)
        self._wants_information = MUTUAL_INFORMATION in config.metrics and can_sample(net)
        self.probed = net if isinstance(net, Probed) else None
        self.predict = predictor(net, config.train.eval_samples)
        self._classes = 0 if config.data.paired else len(data.classes)  # to keep probabilities of
        self._batch = _BATCH_FACTOR * config.train.batch_size
        self.preprocessing = Preprocessing.of(config.data, data.channels)

    def validation(self) -> dict[str, float]:
        pairs = min(self.config.data.pairs, _MOST_VALIDATION_PAIRS)
        images = self._labelled(self.data.val, pairs, seed=1)
        classes = self._classes if CLASS_METRICS in self.config.metrics else 0
        result = evaluate(self.predict, self._cropped(images), self._batch, self.own, classes)
        metrics = {f"val_{name}": value for name, value in result.metrics.items()}
        if classes:
            metrics |= self._class_metrics_on_validation(result)
        if self.probed:
            metrics |= self._other_probes(self.probed, "val", self.data.val)
            metrics["val_elbo"] = probing.mean_elbo(
                self.probed, self._loader(self.data.val), self._batch
            )
        if self.config.data.affine_val:
            warped = self.data.affine_val
            metrics["val_affine_error"] = self._evaluate(warped).metrics["error"]
        if self.data.left_out:
            views = self.data.novel_val(self.config.data.rotation)
            novel = self._labelled(views, pairs, seed=1)
            metrics["val_novel_error"] = self._evaluate(novel).metrics["error"]
        if self.data.ood_val:
            metrics["val_auroc"] = auroc(
                result.entropies, self._outliers(self.data.ood_val).entropies
            )
        if self.data.ood_val and self._wants_information:
            familiar = self._information(images)
            metrics[MI_AUROC] = auroc(familiar, self._information(self.data.ood_val))
        return metrics

    def of_the_classes(self) -> dict[str, float]:
        """A final run's threshold, and its class metrics on validation."""
        metrics: dict[str, float] = {}
        if self._validated:
            metrics |= self._class_metrics_on_validation(self._validated)
        threshold = self._threshold(self._validated)
        if threshold is not None:
            metrics[THRESHOLD] = threshold
        return metrics

    @cached_property
    def _validated(self) -> Evaluation | None:
        """Of a final run. One that is refitted has trained on the validation images."""
        if self.config.data.refit or not self._classes:
            return None
        return evaluate(
            self.predict, self._cropped(self.data.val), self._batch, None, self._classes
        )

    def _threshold(self, validated: Evaluation | None) -> float | None:
        if self.data.positive is None:
            return None
        if validated is None or validated.probabilities is None:
            return class_metrics.EVEN_THRESHOLD
        return class_metrics.choose_threshold(
            validated.labels, validated.probabilities, self.data.positive
        )

    def _class_results(self, result: Evaluation, validated: Evaluation | None) -> ClassResults:
        assert result.probabilities is not None
        return class_metrics.measure(
            result.labels,
            result.probabilities,
            self.data.classes,
            self.data.positive,
            self._threshold(validated),
        )

    def _class_metrics_on_validation(self, validated: Evaluation) -> dict[str, float]:
        found = class_metrics.summary(self._class_results(validated, validated))
        return {f"val_{kind}": value for kind, value in found.items() if kind not in self.own}

    def match_error(self) -> float:
        assert self.data.matching is not None
        images = self._labelled(self.data.matching, _MOST_VALIDATION_PAIRS, seed=1)
        return self._evaluate(images).metrics["error"]

    def tests(self, names: Iterable[str] | None = None) -> TestResults:
        """Score the named test sets, or all. `test` brings any out-of-distribution images along."""
        if names is None:
            names = self.data.tests
        results = TestResults()
        for name in names:
            self._add_test(name, results)
        return results

    def _add_test(self, name: str, results: TestResults) -> None:
        images = self._labelled(self.data.tests[name], self.config.data.test_pairs, seed=2)
        result = self._tested(name, images)
        metrics = dict(result.metrics)
        of_classes = None
        if self._classes:
            of_classes = self._class_results(result, self._validated)
            metrics = metrics | class_metrics.summary(of_classes) | metrics  # a user's own win
        if self.config.data.test_folds:
            metrics = self._counts(images) | metrics
        for metric, value in metrics.items():
            if self._is_reported(name, metric):
                results.scores[f"{name}_{metric}"] = value
        information = None
        if name == "test" and self._wants_information:
            information = self._information(images)
        columns = prediction_columns(result, images, self.data.classes, of_classes, information)
        results.predictions[name] = to_parquet(columns, of_classes)
        results.digests[name] = self.data.test_digests[name]
        if self.probed:
            results.scores.update(self._other_probes(self.probed, name, self.data.tests[name]))
            results.scores.update(self._refitted_probes(self.probed, name))
        if self.probed and name == "test":
            results.scores.update(probing.part_measures(self.probed, self._loader(images)))
        if name == "test" and self.data.ood_test:
            strange = self._outliers(self.data.ood_test)
            results.scores["test_auroc"] = auroc(result.entropies, strange.entropies)
            theirs = None
            if information is not None:
                theirs = self._information(self.data.ood_test)
                results.scores["test_mi_auroc"] = auroc(information, theirs)
            columns = prediction_columns(
                strange, self.data.ood_test, self.data.classes, None, theirs, labelled=False
            )
            results.predictions["ood"] = to_parquet(columns, None)

    def _counts(self, images: Images | Pairs) -> dict[str, float]:
        counts: dict[str, float] = {IMAGES: len(images)}
        if isinstance(images, Images) and self.data.positive is not None:
            counts[POSITIVES] = int(np.count_nonzero(images.labels == self.data.positive))
        return counts

    def _is_reported(self, test_set: str, metric: str) -> bool:
        key = f"{test_set}_{metric}"
        other_sets = self.data.tests.keys() - {test_set}
        if key.removesuffix("_error") in other_sets:  # that set's own error has this key
            return False
        return test_set == "test" or metric in self.own or metric_of(key).on_every_set

    def of_the_model(self, seed: int) -> dict[str, float]:
        """What a final run has besides its scores on each test set."""
        data = self.config.data
        asked = self.config.metrics
        trained = self.data.training(data, seed, final=True)[:_MOST_TRAINING_IMAGES]
        trained_on = self._labelled(rotated(trained, data.rotation), 1, seed=0)
        test = self._labelled(self.data.tests["test"], data.test_pairs, seed=2)
        alone = WorkerGroup(self.group.device)
        image = next(Loader(test, self.preprocessing, alone).in_order(1))[0]
        metrics = {"train_error": self._evaluate(trained_on).metrics["error"]}
        with suppress(Exception):  # a user's model may refuse a batch of one, or being watched
            metrics["flops"] = float(cost.flops(self.net, image))
        if LATENCY in asked:
            metrics[LATENCY] = cost.latency(self.predict, image)
        if ROUTING in asked and isinstance(self.net, CapsNet):
            with self.net.eval().uniform_routing(), torch.no_grad():
                result = evaluate(over_crops(self.net), self._cropped(test), self._batch)
            metrics["test_uniform_routing_error"] = result.metrics["error"]
            device = self.group.device
            metrics |= diagnostics.routing_diagnostics(self.net, test, self.preprocessing, device)
        if (
            self.own or self._wants_information
        ) and not data.refit:  # they may be newer than the history
            names = [f"val_{name}" for name in self.own]
            for key, value in self.validation().items():
                if key == MI_AUROC or key in names:
                    metrics[key] = value
        return metrics

    def _tested(self, name: str, images: Images | Pairs) -> Evaluation:
        loader = self._cropped(images)
        batch = self._batch
        wanted = self.config.data.tests.get(name)
        if wanted and wanted.attack:
            train = self.config.train
            loader = AttackedLoader(loader, self.net, train.eval_samples, wanted)
            batch = max(1, train.batch_size // max(1, train.eval_samples))  # a step's memory
        return evaluate(self.predict, loader, batch, self.own, self._classes)

    def _information(self, images: Images | Pairs) -> NDArray[np.float64]:
        samples = self.config.train.eval_samples
        score = partial(mutual_information, self.net, samples=samples if samples > 1 else _DRAWS)
        return per_image(score, self._loader(images), self._batch)

    def _labelled(self, images: Images, pairs: int, seed: int) -> Images | Pairs:
        return Pairs(images, pairs, seed) if self.config.data.paired else images

    def _outliers(self, images: Images) -> Evaluation:
        images = images[:MOST_KEPT]
        return self._evaluate(replace(images, labels=np.zeros_like(images.labels)))

    def _evaluate(self, images: Images | Pairs) -> Evaluation:
        return evaluate(self.predict, self._cropped(images), self._batch)

    def _cropped(self, images: Images | Pairs) -> Loader:
        """For predictions, which see every one of `data.crops`. Other measures see the centre."""
        return Loader(images, for_prediction(self.config.data, self.data.channels), self.group)

    def _loader(self, images: Images | Pairs) -> Loader:
        return Loader(images, self.preprocessing, self.group)

    @torch.no_grad()
    def _other_probes(self, net: Probed, split: str, images: Images) -> dict[str, float]:
        errors = {}
        for probe in net.probes:
            if probe == MAIN_PROBE:
                continue
            result = evaluate(partial(net, probe=probe), self._loader(images), self._batch)
            errors[f"{split}_{probe}_error"] = result.metrics["error"]
        return errors

    def _refitted_probes(self, net: Probed, name: str) -> dict[str, float]:
        """The errors of probes that are fitted to training images changed as this set's are."""
        data = self.config.data
        train = self.data.train[: data.train_size][: probing.FINAL_PROBE_IMAGES]
        wanted = data.tests.get(name)
        if wanted and wanted.name == data.name:
            wanted = wanted.model_copy(update={"name": None})  # the study's own images
        alike = changed_alike(train, data.name == "mnist", wanted) if wanted else None
        if alike is None or {f"{name}_refitted", f"{name}_refitted_presences"} & data.tests.keys():
            return {}
        net = probing.refitted(net, self._loader(alike), self._batch)
        images = self.data.tests[name]
        with torch.no_grad():
            error = evaluate(net, self._loader(images), self._batch).metrics["error"]
        others = self._other_probes(net, f"{name}_refitted", images)
        return {f"{name}_refitted_error": error} | others
