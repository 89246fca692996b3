"""Whether a saved copy of a user's model will give the numbers in the table, tried on one batch."""

import multiprocessing
import runpy
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from capsweep.data.loader import Loader
from capsweep.data.preprocessing import Preprocessing
from capsweep.data.splits import Splits
from capsweep.data_parallel import WorkerGroup
from capsweep.errors import InputError
from capsweep.evaluation.inference import agrees, known_answer
from capsweep.formatting import listed, one_line
from capsweep.messages import say
from capsweep.models import catalog
from capsweep.models.capsnet import CapsNet
from capsweep.models.geometry import Size
from capsweep.models.optional_methods import find_method
from capsweep.models.pretrained import without_pretrained_weights
from capsweep.study.configs import build_net
from capsweep.study.schema import Config

_IMAGES = 8
_MOST_SECONDS = 60
_NUDGE = 0.02  # of every weight, since a layer that starts at zero would hide those below it
_TOLERANCE = 1e-3  # of the largest logit
_PROBABILITIES = {"SoftmaxBackward0": "softmax", "SigmoidBackward0": "sigmoid"}


class _CannotTell(Exception):
    """The model fails here for a reason of its own, which its run will report."""


def check_reloading(config: Config, data: Splits) -> None:
    """Raise `InputError`, with the cause, if a saved copy would not give the model's numbers."""
    preprocessing = Preprocessing.of(config.data, data.channels)
    loader = Loader(data.train, preprocessing, WorkerGroup(torch.device("cpu")))
    images = next(loader.in_order(_IMAGES))[0]
    name = listed(list(catalog.own_sources(config.model)))
    find = partial(_first_problem, config, images, len(data.classes))
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    problem = _in_a_child(find, name) if can_fork else find()
    if problem is not None:
        raise InputError(f"the model {name} {problem}")


def _in_a_child(find: Callable[[], str | None], name: str) -> str | None:
    """Call `find` in a child process, so that a model that crashes or hangs stops no study."""
    context = multiprocessing.get_context("fork")
    answers, sender = context.Pipe(duplex=False)

    def answer() -> None:
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        sender.send(find())

    process = context.Process(target=answer)
    process.start()
    sender.close()
    try:
        if answers.poll(_MOST_SECONDS):
            return answers.recv()
        say(f"Warning: {name} is too slow on a CPU to check that it can be saved")
        return None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def _first_problem(config: Config, images: Tensor, classes: int) -> str | None:
    """The rest of a sentence that starts with the model's name, or `None` if all is well."""
    with torch.random.fork_rng([]), without_pretrained_weights():
        try:
            return _find_problem(config, images, classes)
        except _CannotTell:
            return None


def _find_problem(config: Config, images: Tensor, classes: int) -> str | None:
    net = _tried(_built, config, images.shape[1], classes, 0)
    trained = _tried(_as_after_training, net, images)
    unsaved = _unsaved_weights(net, trained)
    if unsaved:
        return (
            f"has weights that are neither trained nor saved, in {listed(unsaved)}. Keep layers in "
            "an nn.ModuleList or nn.ModuleDict, and tensors in an nn.Parameter, of the model"
        )
    with torch.enable_grad():
        logits = _tried(net.eval(), images)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or not logits.isfinite().all():
        return None
    function = _last_function(net, logits) or _last_function(net, trained)
    if function:
        return (
            f"returns probabilities, and the loss and the metrics would take their softmax. Return "
            f"the logits, without the last {function}"
        )
    if _differ(logits, _tried(net, images)):
        return (
            "gives other logits each time in evaluation mode. Draw at random, as dropout does, "
            "only if self.training"
        )
    half = max(2, len(images) // 2)
    if _differ(logits[:half], _tried(net, images[:half])):
        return (
            "gives an image logits that depend on the rest of its batch, in evaluation mode. Look "
            "for a sum over the wrong axis, or batch statistics that are not stored"
        )
    copy = _tried(_built, config, images.shape[1], classes, 1)
    try:
        weights = {name: one.contiguous().clone() for name, one in net.state_dict().items()}
        copy.load_state_dict(safetensors.torch.load(safetensors.torch.save(weights)))
    except Exception as error:  # torch and safetensors have many kinds
        return (
            f"cannot be saved and loaded again ({one_line(error)}). Its state must be tensors, "
            "which __init__ makes"
        )
    if _differ(logits, _tried(copy.eval(), images)):
        lost = listed(_unsaved_differences(net, copy)) or "what it keeps outside itself"
        return (
            f"gives other logits after it is saved and loaded again, since {lost} is not saved. "
            "Keep what it draws or learns in a layer, an nn.Parameter or register_buffer"
        )
    drawn = _drawn_on_import(config)
    if drawn:
        return (
            f"uses {listed(drawn)}, which is drawn anew whenever its module is imported, and is "
            "not saved. Keep it in the model, with register_buffer"
        )
    return None


def check_saved_copy(net: nn.Module, copy: nn.Module, channels: int, size: Size) -> list[float]:
    """Check a copy again after training, which may have changed an attribute that is not saved.

    Returns the model's `known_answer`.
    """
    copy.load_state_dict(net.state_dict())
    expected = known_answer(net, channels, size)
    if not agrees(known_answer(copy, channels, size), expected):
        lost = listed(_unsaved_differences(net, copy.eval())) or "what it keeps outside itself"
        raise InputError(
            f"the saved model would give other logits than the trained one, since {lost} is not "
            "saved. Keep what changes in training with register_buffer"
        )
    return expected


def _tried(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise _CannotTell from error


def _built(config: Config, channels: int, classes: int, seed: int) -> nn.Module:
    torch.default_generator.manual_seed(seed)
    return build_net(config, channels, classes)


def _as_after_training(net: nn.Module, images: Tensor) -> Tensor:
    """Changes what training would. Returns the logits of a training pass."""
    net.train()(images)  # it may make its lazy weights
    with torch.no_grad():
        for weights in net.parameters():
            if weights.requires_grad:
                weights.add_(_NUDGE * torch.randn_like(weights))
    logits = net(images)
    recalibrate = find_method(net, "recalibrate")
    if recalibrate:
        recalibrate(iter([images]))
    return logits


def _differ(one: Tensor, other: Tensor) -> bool:
    one, other = one.detach(), other.detach()
    if one.shape != other.shape:
        return True
    return bool((one - other).abs().max() > _TOLERANCE * one.abs().max())


def _last_function(net: nn.Module, logits: Any) -> str | None:
    """`softmax` or `sigmoid`, if that made the logits. The backbone has `model.probabilities`."""
    if isinstance(net, CapsNet) or not isinstance(logits, Tensor) or logits.ndim != 2:
        return None
    values = logits.detach().float()
    if (values >= 0).all() and ((values.sum(1) - 1).abs() < _TOLERANCE).all():
        return "softmax"
    return _PROBABILITIES.get(type(logits.grad_fn).__name__)


def _unsaved_weights(net: nn.Module, logits: Any) -> list[str]:
    """The attributes with tensors that would get a gradient, but are no parameters of the model."""
    strays = _leaves(getattr(logits, "grad_fn", None)) - set(map(id, net.parameters()))
    names = []
    for name, value in _plain_attributes(net).items():
        if strays & set(map(id, _tensors(value))):
            names.append(name)
    # One that is made in `forward`, such as routing logits that start at zero, is no weight.
    for name, value in _globals(type(net).__module__).items():
        if strays & set(map(id, _tensors(value))):
            names.append(name)
    return names


def _leaves(last: Any) -> set[int]:
    """The ids of the tensors that an autograd graph starts from."""
    seen = set()
    waiting = [last]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return {id(node.variable) for node in seen if hasattr(node, "variable")}


def _plain_attributes(net: nn.Module) -> dict[str, Any]:
    """What the model and its layers hold besides their state, by dotted name."""
    found: dict[str, Any] = {}
    of_torch = vars(nn.Module())
    for prefix, module in net.named_modules():
        start = f"{prefix}." if prefix else ""
        for name, value in vars(module).items():
            if name not in of_torch:
                found[start + name] = value
        for name in module._non_persistent_buffers_set:
            found[start + name] = module._buffers[name]
    return found


def _tensors(value: Any, depth: int = 4) -> list[Tensor]:
    if isinstance(value, nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return [torch.tensor(value.tolist())]
    if isinstance(value, dict):
        value = list(value.values())
    tensors = []
    if isinstance(value, list | tuple | set) and depth:
        for item in value:
            tensors += _tensors(item, depth - 1)
    return tensors


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, int | float):
        return one == other
    ours, theirs = _tensors(one), _tensors(other)
    return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))


def _unsaved_differences(net: nn.Module, copy: nn.Module) -> list[str]:
    theirs = _plain_attributes(copy)
    ours = _plain_attributes(net).items()
    return [name for name, value in ours if not _are_equal(value, theirs.get(name))]


def _globals(module: str) -> dict[str, Any]:
    if module.partition(".")[0] in ("torch", "capsweep") or module not in sys.modules:
        return {}
    return {name: value for name, value in vars(sys.modules[module]).items() if name[:2] != "__"}


def _drawn_on_import(config: Config) -> list[str]:
    """The global tensors of the user's modules that another process would draw differently."""
    names = []
    for path in catalog.own_sources(config.model):
        module = path.partition(":")[0]
        held = {name: value for name, value in _globals(module).items() if _tensors(value)}
        if not held:
            continue
        again = _tried(_imported_again, module)
        for name, value in held.items():
            if _tensors(again.get(name)) and not _are_equal(value, again[name]):
                names.append(name)
    return names


def _imported_again(module: str) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # that it has been imported already
        return runpy.run_module(module)
