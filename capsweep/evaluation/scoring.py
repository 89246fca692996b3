"""Scoring a model on validation, and a finished one on the test sets."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import nn

from capsweep.data.generated_sets import affine
from capsweep.data.images import Images
from capsweep.data.loader import Loader
from capsweep.data.multimnist import Pairs
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import Splits
from capsweep.data_parallel import WorkerGroup
from capsweep.evaluation import probing
from capsweep.evaluation.classification import MOST_KEPT, Evaluation, auroc, evaluate
from capsweep.evaluation.inference import predictor
from capsweep.metrics import metric_of
from capsweep.models.unsupervised.probed import MAIN_PROBE, Probed
from capsweep.records.checkpoint import MATCHED, Snapshots
from capsweep.records.record import TestResults
from capsweep.study.schema import Config

_MOST_VALIDATION_PAIRS = 2  # for each digit
_BATCH_FACTOR = 2  # without gradients, that still needs less memory than a training step


def test_scores(
    net: nn.Module,
    snapshots: Snapshots,
    config: Config,
    data: Splits,
    group: WorkerGroup,
    names: Sequence[str] | None = None,
) -> TestResults:
    """`Scorer.tests` and, under `data.match_on_test`, the errors of the model as it was matched."""
    results = Scorer(net, config, data, group).tests(names)
    if config.data.match_on_test:
        with snapshots.lent(MATCHED, net):
            scores = Scorer(net, config, data, group).tests(names).scores
        results.scores.update(
            {f"matched_{k}": v for k, v in scores.items() if k.endswith("_error")}
        )
    return results


class Scorer:
    """For the model's weights as they are when it is made."""

    def __init__(self, net: nn.Module, config: Config, data: Splits, group: WorkerGroup) -> None:
        self.config, self.data, self.group = config, data, group
        self.probed = net if isinstance(net, Probed) else None
        self.predict = predictor(net, config.train.eval_samples)
        self._batch = _BATCH_FACTOR * config.train.batch_size
        self.preprocessing = Preprocessing.of(config.data, data.channels)

    def validation(self) -> dict[str, float]:
        pairs = min(self.config.data.pairs, _MOST_VALIDATION_PAIRS)
        result = self._evaluate(self._labelled(self.data.val, pairs, seed=1))
        metrics = {f"val_{name}": value for name, value in result.metrics.items()}
        if self.probed:
            metrics |= self._other_probes(self.probed, "val", self.data.val)
            metrics["val_elbo"] = probing.mean_elbo(
                self.probed, self._loader(self.data.val), self._batch
            )
        if self.config.data.affine_val:
            warped = affine(self.data.unrotated_val or self.data.val)
            metrics["val_affine_error"] = self._evaluate(warped).metrics["error"]
        if self.data.ood_val:
            metrics["val_auroc"] = auroc(
                result.entropies, self._outliers(self.data.ood_val).entropies
            )
        return metrics

    def match_error(self) -> float:
        assert self.data.matching is not None
        images = self._labelled(self.data.matching, _MOST_VALIDATION_PAIRS, seed=1)
        return self._evaluate(images).metrics["error"]

    def tests(self, names: Iterable[str] | None = None) -> TestResults:
        """On these of the test sets; by default on all, and on any out-of-distribution images."""
        results = TestResults()
        for name in self.data.tests if names is None else names:
            images = self._labelled(self.data.tests[name], self.config.data.test_pairs, seed=2)
            result = self._evaluate(images)
            shown = (
                key
                for key in result.metrics
                if name == "test" or metric_of(f"{name}_{key}").on_every_set
            )
            results.scores.update({f"{name}_{key}": result.metrics[key] for key in shown})
            results.predictions[name] = self._parquet(result, images, labelled=True)
            results.digests[name] = self.data.test_digests[name]
            if self.probed:
                results.scores.update(self._other_probes(self.probed, name, self.data.tests[name]))
            if self.probed and name == "test":
                results.scores.update(probing.part_measures(self.probed, self._loader(images)))
            if name == "test" and self.data.ood_test:
                strange = self._outliers(self.data.ood_test)
                results.scores["test_auroc"] = auroc(result.entropies, strange.entropies)
                results.predictions["ood"] = self._parquet(strange, self.data.ood_test, False)
        return results

    def _labelled(self, images: Images, pairs: int, seed: int) -> Images | Pairs:
        return Pairs(images, pairs, seed) if self.config.data.paired else images

    def _outliers(self, images: Images) -> Evaluation:
        images = images[:MOST_KEPT]
        return self._evaluate(replace(images, labels=np.zeros_like(images.labels)))

    def _evaluate(self, images: Images | Pairs) -> Evaluation:
        return evaluate(self.predict, self._loader(images), self._batch)

    def _loader(self, images: Images | Pairs) -> Loader:
        return Loader(images, self.preprocessing, self.group)

    @torch.no_grad()
    def _other_probes(self, net: Probed, split: str, images: Images) -> dict[str, float]:
        errors = {}
        for probe in (name for name in net.probes if name != MAIN_PROBE):
            result = evaluate(partial(net, probe=probe), self._loader(images), self._batch)
            errors[f"{split}_{probe}_error"] = result.metrics["error"]
        return errors

    def _parquet(self, result: Evaluation, images: Images | Pairs, labelled: bool) -> bytes:
        import pyarrow.parquet

        classes, answers = np.array(self.data.classes), (result.kept.shape[1] - 2) // 2
        endings = ["", "_2"][:answers]
        names = [f"{kind}{ending}" for kind in ("label", "predicted") for ending in endings]
        columns = {name: classes[result.kept[:, n].astype(int)] for n, name in enumerate(names)}
        columns = {name: c for name, c in columns.items() if labelled or name != "label"}
        columns |= {"confidence": result.kept[:, -2].astype("f4")}
        columns |= {"entropy": result.entropies.astype("f4")}
        if isinstance(images, Images):
            for name, values in images[:MOST_KEPT].shown_attributes().items():
                columns[f"image_{name}" if name in columns else name] = values
        file = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table(columns), file)
        return file.getvalue()
