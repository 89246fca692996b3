"""The optional methods of a model, such as `loss`: finding them, and checking them.

It needs no torch until a module is handed to it, so that a study is checked quickly.
"""

import ast
import dis
import functools
import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

from capsweep.errors import InputError, nearest
from capsweep.models.settings import CapsuleSettings

ARGUMENTS = {
    "loss": ("logits", "present", "progress"),
    "penalty": (),
    "kl": (),
    "kls": (),
    "recalibrate": ("batches",),
    "sample_logits": ("images", "samples"),
}
_OTHER_NAMES = {
    "loss": ("compute_loss", "get_loss", "loss_fn", "loss_function", "criterion"),
    "penalty": ("penalties", "regulariser", "regularisation", "reg_loss", "aux_loss"),
    "kl": ("kl_divergence", "kl_div", "kl_loss", "kld", "get_kl", "compute_kl"),
    "recalibrate": ("calibrate",),
}


def find_method(net: object, name: str) -> Callable[..., Any] | None:
    """A method, static method, class method, or an attribute that holds the user's own callable.

    One of torch's own, such as a `loss` that holds `nn.CrossEntropyLoss()`, takes other arguments,
    and is none. Nor is a layer that merely has the name.
    """
    found = getattr(net, name, None)
    if inspect.ismethod(found):
        return found
    if not callable(found) or _is_from_torch(found):
        return None
    if hasattr(found, "forward") and not _fits(found.forward, name):
        return None
    return found


def check_methods(net: object) -> None:
    """Raise `InputError` if a method that training calls cannot take its arguments.

    `net` is a model or, as far as that tells, its class.
    """
    is_class = isinstance(net, type)
    for name, arguments in ARGUMENTS.items():
        if name == "sample_logits":
            continue
        method = find_method(net, name)
        if method is None:
            continue
        unbound = is_class and inspect.isfunction(inspect.getattr_static(net, name, None))
        if not _fits(functools.partial(method, None) if unbound else method, name):
            kind = net if isinstance(net, type) else type(net)
            raise InputError(
                f"{kind.__name__}.{name} takes {inspect.signature(method)}, but training calls "
                f"{name}({', '.join(arguments)}). Change its arguments, or rename it if it is "
                "not meant for that"
            )


def unused_members(net: Any) -> Iterator[str]:
    """Sentences on what the user wrote in a model, or in its routing method, that has no effect.

    Call it after a forward pass, which may set an attribute such as `kl`.
    """
    if not type(net).__module__.startswith("capsweep."):
        yield from _unused_methods(net)
    for module in net.modules():
        bases = type(module).mro()
        if any(_is_shipped(base) and "unused_members" in vars(base) for base in bases):
            yield from module.unused_members()


def unused_in_routing(
    kind: type, settings: type[CapsuleSettings], called: Collection[str]
) -> Iterator[str]:
    """The same for a routing method's class. `called` are the members that capsweep uses."""
    backbone = CapsuleSettings.model_fields
    for name in unread_members(kind):
        if name in called:
            continue
        whole = f"{kind.__name__}.{name}"
        if callable(getattr(kind, name)):
            if nearest(name, ARGUMENTS):
                yield f"{whole} is never called (a routing method has add_loss for its terms)"
            elif name == "forward" or nearest(name, ["route", "init"]):
                yield f"{whole} is never called (capsweep calls __init__ and route)"
        elif name in backbone:
            if not any(name in inspect.get_annotations(base) for base in kind.__mro__):
                yield f"{whole} is not used, as only an attribute with a type is a setting"
        else:
            near = nearest(name, backbone)
            if near:
                yield f"{whole} is never read (the backbone's setting is {near[0]})"
    for name in own_members(kind):
        if name in ("_init_", "__init", "__init_", "_init__", "__int__", "__innit__"):
            yield f"{kind.__name__}.{name} is never called (Python calls __init__)"
    for name in sorted(settings.model_fields.keys() - backbone.keys()):
        if own_classes(kind) and is_overwritten(kind, name):
            yield f"model.{name} is not used, as {kind.__name__}.__init__ overwrites it"


def _unused_methods(net: object) -> Iterator[str]:
    kind = type(net)
    for name, arguments in ARGUMENTS.items():
        found = getattr(net, name, None)
        call = f"{name}({', '.join(arguments)})"
        method = find_method(net, name)
        if method is not None:
            if not _fits(method, name):
                yield f"{kind.__name__}.{name} cannot be used, as it does not fit the call {call}"
        elif callable(found) or hasattr(found, "shape"):  # a number or text is a setting
            yield f"capsweep does not use {kind.__name__}.{name}, as it is not a method {call}"
    spellings = {}
    for name, others in _OTHER_NAMES.items():
        for other in others:
            spellings[other] = name
    for own in unread_members(kind):
        if own in ARGUMENTS or not callable(getattr(kind, own)):
            continue
        near = nearest(own, [*ARGUMENTS, *spellings])
        if not near:
            continue
        meant = spellings.get(near[0], near[0])
        if find_method(net, meant) is None:
            yield f"{kind.__name__}.{own} is never called (capsweep calls one named {meant})"


def unread_members(kind: type) -> list[str]:
    """What the user's class defines, and nothing in its module refers to."""
    read = _names_read(kind)
    return [name for name in own_members(kind) if not name.startswith("_") and name not in read]


def own_members(kind: type) -> list[str]:
    """The names that the user's class and the user's bases define, each once."""
    names = []
    for base in own_classes(kind):
        for name in vars(base):
            if name not in names:
                names.append(name)
    return names


def own_classes(kind: type) -> list[type]:
    """The class and its bases, as far as they are the user's."""
    return [base for base in kind.__mro__[:-1] if not _is_shipped(base)]


@functools.cache
def _names_read(kind: type) -> frozenset[str]:
    """The attributes that are read in the modules of the user's class, also through `getattr`."""
    names: set[str] = set()
    for module in {base.__module__ for base in own_classes(kind)}:
        try:
            tree = ast.parse(inspect.getsource(sys.modules[module]))
        except (KeyError, OSError, TypeError, SyntaxError):  # it has no source
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                names.add(node.attr)
            elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "getattr":
                for argument in node.args:
                    if isinstance(argument, ast.Constant):
                        names.add(str(argument.value))
    return frozenset(names)


def is_overwritten(kind: type, name: str) -> bool:
    """Whether the class's `__init__` sets an attribute without ever reading it."""
    function = inspect.getattr_static(kind, "__init__")
    if not inspect.isfunction(function):
        return False
    uses = {step.opname for step in dis.get_instructions(function) if step.argval == name}
    return uses == {"STORE_ATTR"}


def _fits(function: Callable[..., Any], name: str) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*ARGUMENTS[name])
    except TypeError:
        return False
    except ValueError:  # a compiled function does not tell
        pass
    return True


def _is_shipped(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("capsweep", "torch")


def _is_from_torch(found: Any) -> bool:
    inner = found.func if isinstance(found, functools.partial) else found
    return str(getattr(inner, "__module__", "")).partition(".")[0] == "torch"
