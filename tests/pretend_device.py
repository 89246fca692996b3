"""A device that computes on the CPU, and is as strict as a GPU that captures its steps.

    with pretend_device() as device:
        Run(config, 0, data, WorkerGroup(device)).train_epoch()

Its tensors hold CPU tensors but say that they are on `meta`, so code takes the branches that it
takes on a GPU, except those that ask for `cuda` by name. `DeviceFault` is raised for an operation
on both devices and, inside `Learner.step`, for whatever a CUDA graph cannot hold: a copy either
way, a value or shape that the host must wait for, or a random draw on the host.
"""

import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from capsweep.training.step import Learner

DEVICE = torch.device("meta")
_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_steps = []  # those under way


class DeviceFault(AssertionError):
    pass


@contextmanager
def pretend_device(warm_up=0):
    """The first `warm_up` steps may copy, as those before a graph's capture may."""
    step, taken = Learner.step, []

    def watched(self, *inputs):
        taken.append(None)
        if len(taken) <= warm_up or self.group.device != DEVICE:
            return step(self, *inputs)
        with as_in_a_step():
            return step(self, *inputs)

    watching = mock.patch.object(Learner, "step", watched)
    with watching, _FromData(), _Operations(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*copying from a non-meta parameter")
        yield DEVICE


@contextmanager
def as_in_a_step():
    """For testing a part of a step by itself."""
    _steps.append(None)
    try:
        yield
    finally:
        _steps.pop()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise DeviceFault("numpy() needs a tensor on the host")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _carry_out(operation, args, kwargs or {})


class _Operations(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which saves importing it

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _carry_out(operation, args, kwargs or {})


class _FromData(TorchFunctionMode):
    """torch would drop Python's numbers on their way to `meta`, so they go by the host."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            kwargs = {"dtype": args[0].dtype, "device": DEVICE} | kwargs
            function, args = torch.tensor, args[1:]
        if function in (torch.tensor, torch.as_tensor) and not isinstance(args[0], OnDevice):
            if _is_ours(kwargs.get("device")):
                return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if isinstance(args[0], OnDevice):
                index = tuple(torch.tensor(i) if isinstance(i, list) else i for i in index)
                values = [torch.as_tensor(value) for value in args[2:]]
                args = (args[0], index, *(value.to(args[0].dtype) for value in values))
        return function(*args, **kwargs)


def _is_ours(device):
    return device is not None and torch.device(device).type == DEVICE.type


def _not_in_a_step(what):
    if _steps:
        raise DeviceFault(f"a step {what}")


def _each(function, value):
    """Applied to every tensor in the value. torch's `tree_map` would double the tests' time."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_each(function, v) for v in value)
    return value


def _carry_out(operation, args, kwargs):
    ours, hosted = {}, []

    def unwrapped(tensor):
        if isinstance(tensor, OnDevice):
            ours[id(tensor.held)] = tensor
            return tensor.held
        hosted.append(tensor)
        return tensor

    held, named = _each(unwrapped, args), {k: _each(unwrapped, v) for k, v in kwargs.items()}
    stays = _is_ours(kwargs["device"]) if kwargs.get("device") else bool(ours)
    if kwargs.get("device"):
        named["device"] = torch.device("cpu")
    if not (ours or stays):
        if torch.Tag.nondeterministic_seeded in operation.tags:
            _not_in_a_step(f"draws on the host, in {operation}")
        return operation(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise DeviceFault(f"{operation} mixes devices: its generator is the host's")
    _check(operation, args, hosted if ours or operation is _aten._to_copy.default else [], stays)
    if torch.Tag.inplace_view in operation.tags:  # the wrapper's own shape must change too
        with _disable_current_modes(), torch._C._DisableTorchDispatch():
            operation(*args, **kwargs)
    result = operation(*held, **named)
    if operation is _aten.copy_.default:
        return args[0]
    changed = ours if operation._schema.is_mutable else {}
    return (
        _each(lambda t: changed[id(t)] if id(t) in changed else OnDevice(t), result)
        if stays
        else result
    )


def _check(operation, args, hosted, stays):
    kind = operation.overloadpacket
    if kind is _aten._to_copy:
        if stays == bool(hosted):
            _not_in_a_step(f"copies to the {'device' if stays else 'host'}")
    elif kind is _aten.copy_:
        if hosted:
            _not_in_a_step(f"copies to the {'host' if hosted[0] is args[0] else 'device'}")
    elif kind in _INDEXING and isinstance(args[0], OnDevice):
        indices = [index for index in args[1] if index is not None]
        if any(index.dtype == torch.bool for index in indices):
            _not_in_a_step("waits for the device, to count a mask")
        if any(t.ndim and all(t is not index for index in indices) for t in hosted):
            raise DeviceFault(f"{operation} mixes devices")
        if hosted:
            _not_in_a_step("copies to the device, for indexing")
    elif any(t.ndim or (t is args[0] and operation._schema.is_mutable) for t in hosted):
        # A lone number on the host is allowed, and counts as one of Python's.
        raise DeviceFault(f"{operation} mixes devices")
    elif _WAITING & set(operation.tags) or kind is _aten._linalg_check_errors:
        _not_in_a_step(f"waits for the device, in {operation}")
