"""The dispatcher's operators that move data between ranks, and what their arguments are for."""

from typing import Any, NamedTuple

import torch

from strategies._torch_internals import Arguments


class Operator(NamedTuple):
    """One operator.

    Attributes:
        op: Its kind, as all frameworks spell it.
        suffix: What its function in `torch.distributed` adds to that.
        input: The argument that it sends.
        output: The argument that it fills.
    """

    op: str
    suffix: str = ""
    input: str = "tensors"
    output: str = "tensors"

    @property
    def is_message(self) -> bool:
        return self.op in ("send", "recv")

    def shared(self, arguments: Arguments) -> list[torch.Tensor]:
        """Returns the tensors that describe a call. In a collective, all ranks' are alike."""
        is_by_output = self.op == "scatter" or (self.op, self.suffix) in _DESCRIBED_BY_OUTPUT
        return flat(arguments[self.output if is_by_output else self.input])

    def written(self, arguments: Arguments, rank: int) -> list[torch.Tensor]:
        """Returns the tensors that a call fills on this rank of its group."""
        is_source = self.op == "broadcast" and arguments["root_rank"] == rank
        return [] if is_source or self.op in ("send", "barrier") else flat(arguments[self.output])


_DESCRIBED_BY_OUTPUT = (
    ("all_gather", ""),
    ("reduce_scatter", "_tensor"),
    ("reduce_scatter", "_tensor_coalesced"),
)
_LISTS, _TENSORS = ("input_tensors", "output_tensors"), ("input_tensor", "output_tensor")

OPERATORS = {
    "allreduce_": Operator("all_reduce"),
    "allreduce_coalesced_": Operator("all_reduce", "_coalesced"),
    "broadcast_": Operator("broadcast"),
    "reduce_": Operator("reduce"),
    "allgather_": Operator("all_gather", "", *_LISTS),
    "_allgather_base_": Operator("all_gather", "_into_tensor", *_TENSORS),
    "allgather_coalesced_": Operator("all_gather", "_coalesced", "input_list", "output_lists"),
    "allgather_into_tensor_coalesced_": Operator(
        "all_gather", "_into_tensor_coalesced", "inputs", "outputs"
    ),
    "reduce_scatter_": Operator("reduce_scatter", "", *_LISTS),
    "_reduce_scatter_base_": Operator("reduce_scatter", "_tensor", *_TENSORS),
    "reduce_scatter_tensor_coalesced_": Operator(
        "reduce_scatter", "_tensor_coalesced", "inputs", "outputs"
    ),
    "gather_": Operator("gather", "", *_LISTS),
    "gather_into_tensor_": Operator("gather", "_into_tensor", *_TENSORS),
    "scatter_": Operator("scatter", "", *_LISTS),
    "alltoall_": Operator("all_to_all", "", *_LISTS),
    "alltoall_base_": Operator("all_to_all", "_single", "input", "output"),
    "barrier": Operator("barrier", "", "tensor", "tensor"),
    "monitored_barrier_": Operator("barrier", "_monitored", "tensor", "tensor"),
    "send": Operator("send"),
    "recv_": Operator("recv"),
    "recv_any_source_": Operator("recv"),
}


def flat(tensors: Any) -> list[torch.Tensor]:
    if isinstance(tensors, list):
        return [tensor for each in tensors for tensor in flat(each)]
    return [tensors]
