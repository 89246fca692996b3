"""Checks that need the data loaded, and the checkpoints that `train.init_from` names."""

import hashlib
from pathlib import Path

from capsweep.data.splits import Splits
from capsweep.errors import InputError
from capsweep.messages import say
from capsweep.metrics import MI_AUROC, own_paths
from capsweep.models.catalog import own_sources
from capsweep.models.settings import TIMM
from capsweep.models.timm_settings import warnings_on_tuning
from capsweep.records.folder import StudyFolder
from capsweep.study.configs import weights_for
from capsweep.study.in_vain import is_whole
from capsweep.study.schema import Config
from capsweep.study.space import corners
from capsweep.study.study import Variant


def initial_checkpoint(given: str) -> bytes:
    """A checkpoint's content, or that of a study folder's best final model."""
    path = Path(given).expanduser()
    try:
        return (StudyFolder(path).best_model() if path.is_dir() else path).read_bytes()
    except OSError as error:
        raise InputError(f"train.init_from: cannot read {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"train.init_from: {error}") from None


def initial_digests(variant: Variant) -> dict[str, str]:
    """By path. A run is a function of the weights that it starts from, as it is of its code."""
    paths = variant.starting_points
    return {one: hashlib.sha256(initial_checkpoint(one)).hexdigest()[:12] for one in paths}


def check_against_data(variant: Variant, data: Splits) -> None:
    """At every corner of the variant's space. Raises `InputError`."""
    checked = set()
    for config in map(variant.config, corners(variant.space)):
        for _, problem in weights_for(config.train, data.classes):
            raise InputError(problem)
        key = repr((config.data.size, config.model, config.train.init_from))
        if key not in checked:
            checked.add(key)
            _check_the_model(config, data)
    _check_own_models(variant, data)
    _check_own_functions(variant, data)
    check_evaluation(variant, data)


def check_val_size(variant: Variant, data: Splits) -> None:
    if (
        data.came_with_val
        and "data.val_size" in variant.settings
        and not is_whole(variant.settings)
    ):
        raise InputError("data.val_size has no effect, as the images have a validation split")


def _check_own_models(variant: Variant, data: Splits) -> None:
    """Each kind of them in the space, at its first and its last corner."""
    if not variant.own_models():
        return
    from capsweep.evaluation.reloading import check_reloading

    kinds: dict[object, list[Config]] = {}
    for config in map(variant.config, corners(variant.space)):
        if own_sources(config.model):
            kinds.setdefault(_kind_of_model(config), []).append(config)
    for configs in kinds.values():
        check_reloading(configs[0], data)
        if configs[-1].model != configs[0].model:
            check_reloading(configs[-1], data)


def _check_own_functions(variant: Variant, data: Splits) -> None:
    """Each loss and augmentation, with the extreme values of its arguments."""
    if not variant.own_functions():
        return
    from capsweep.training.own_checks import check_own_functions

    kinds = {}
    for config in map(variant.config, corners(variant.space)):
        kind = (config.train.loss, config.data.augment, config.arguments, config.data.size)
        kinds[repr((kind, config.model["name"]))] = config
    for config in kinds.values():
        check_own_functions(config, data)
    given = {*variant.settings, *variant.space}
    for own in variant.own_functions():
        for key, argument in own.arguments.items():
            ours = f"{key.partition('.')[0]}.{argument}"
            if ours in given and key not in given:
                say(
                    f"Warning: {ours} is capsweep's own setting. To set the argument {argument} of "
                    f"{own.sources.path}, use {key}"
                )


def check_evaluation(variant: Variant, data: Splits) -> None:
    """torch is imported only for an attack, or a metric that may not fit. Raises `InputError`."""
    first = variant.first_config()
    objectives = variant.search.objective if variant.search else []
    if own_paths(first.metrics):
        from capsweep.evaluation.checks import check_own_metrics

        check_own_metrics(first, data)
    if MI_AUROC in objectives or any(test.attack for test in first.data.tests.values()):
        from capsweep.evaluation.checks import check_the_model

        configs = map(variant.config, corners(variant.space))
        for config in {_kind_of_model(config): config for config in configs}.values():
            check_the_model(config, data, objectives)


def _kind_of_model(config: Config) -> tuple[str | bool, ...]:
    """Its choices, without its sizes."""
    return tuple(value for value in config.model.values() if isinstance(value, str | bool))


def _check_the_model(config: Config, data: Splits) -> None:
    """torch is imported only for timm's networks, a user's stem, or a checkpoint to start from."""
    name = config.model["name"]
    stem = str(config.model.get("stem"))
    if name.startswith(TIMM):
        from capsweep.training.run import count_params

        count_params(config, data.channels, len(data.classes))  # which also downloads its weights
        for warning in warnings_on_tuning(config.flat()):
            say(warning)
    elif ":" in stem:
        from capsweep.training.run import count_params

        try:
            count_params(config, data.channels, len(data.classes))
        except InputError:
            raise
        except Exception as error:  # a user's stem may raise anything
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"the stem {stem} cannot be built and run: {cause}") from None
    path = config.train.init_from
    if path:
        from capsweep.records.checkpoint import CheckpointError
        from capsweep.training.warm_start import starting_weights

        try:
            starting_weights(initial_checkpoint(path), config, data.channels, [*data.classes])
        except CheckpointError as error:
            raise InputError(f"train.init_from: cannot load {path}: {error}") from None
