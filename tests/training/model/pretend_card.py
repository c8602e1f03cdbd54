"""A pretend accelerator: its values are computed on the CPU, but it refuses to mix devices, as CUDA does.

torch's API for a device written in Python is experimental and can't be undone, so import this only in a process of its
own. It reaches no branch that asks `is_cuda`: not pinning, cuDNN, loss scaling or NCCL.
"""

import contextlib
from unittest import mock

import torch
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from training.model import devices

_setup_privateuseone_for_python_backend("card")
torch.card.manual_seed = lambda seed: None
torch.card.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
CARD, aten = torch.device("card", 0), torch.ops.aten
INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}


class CardTensor(torch.Tensor):
    """It says that it is on the card. Its values are those of `on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        layout = {"strides": on_cpu.stride(), "storage_offset": on_cpu.storage_offset(), "dtype": on_cpu.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, on_cpu.shape, device=CARD, **layout)
        tensor.on_cpu = on_cpu
        return tensor

    def __repr__(self):
        return f"CardTensor({self.on_cpu})"

    def __deepcopy__(self, memo):
        copy = CardTensor(self.on_cpu.clone())
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return compute(operation, arguments, keywords or {})


class EveryOperation(TorchDispatchMode):
    """Also sees those that have no operand on the card, and make a tensor there."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        return compute(operation, arguments, keywords or {})


def compute(operation, arguments, keywords):
    operands = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
    on_card = {id(operand.on_cpu): operand for operand in operands if isinstance(operand, CardTensor)}
    target = keywords.get("device")
    if not on_card and (target is None or target.type != CARD.type):
        return operation(*arguments, **keywords)

    # CUDA takes three things from the CPU: a single number, what it is to copy, and indices into a tensor of its own.
    has_array_on_cpu = any(operand.ndim and not isinstance(operand, CardTensor) for operand in operands)
    may_mix = operation == aten.copy_.default or (operation in INDEXING and isinstance(arguments[0], CardTensor))
    if on_card and has_array_on_cpu and not may_mix:
        raise RuntimeError(f"{operation} got tensors on two devices")

    arguments, keywords = tree_map_only(CardTensor, lambda operand: operand.on_cpu, (arguments, keywords))
    result = operation(*arguments, **keywords | ({"device": torch.device("cpu")} if target else {}))
    if target and target.type == "cpu":
        return result
    if operation._schema.is_mutable:  # It returns its operand, which stays where it is.
        return tree_map_only(torch.Tensor, lambda tensor: on_card.get(id(tensor), tensor), result)
    return tree_map_only(torch.Tensor, CardTensor, result)


def plain_gru(gru, states):
    """Off the CPU, torch's own calls a fused cell that only CUDA has."""
    hidden, outputs = states.new_zeros(len(states), gru.hidden_size), []
    for token in linear(states, gru.weight_ih_l0, gru.bias_ih_l0).unbind(1):
        reset, update, new = token.chunk(3, dim=1)
        reset_before, update_before, new_before = linear(hidden, gru.weight_hh_l0, gru.bias_hh_l0).chunk(3, dim=1)
        candidate = (new + (reset + reset_before).sigmoid() * new_before).tanh()
        hidden = candidate + (update + update_before).sigmoid() * (hidden - candidate)
        outputs.append(hidden)
    return torch.stack(outputs, dim=1), hidden


@contextlib.contextmanager
def installed():
    """Every command takes the card, whatever its --device."""
    torch._C._set_only_lift_cpu_tensors(True)  # Else `torch.tensor(…, device=…)` goes round `EveryOperation`.
    with (
        mock.patch.object(devices, "choose_device", return_value=CARD),
        mock.patch.object(devices.Machine, "width_multiple", 8),
        mock.patch.object(torch.accelerator, "synchronize"),
        mock.patch.object(torch.accelerator, "current_accelerator", return_value=None),
        mock.patch.object(torch.nn.GRU, "forward", plain_gru),
        torch.autograd.set_multithreading_enabled(False),
        EveryOperation(),
    ):
        yield
