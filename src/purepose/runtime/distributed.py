"""Process groups for `torchrun`, on one node or several. Without it, the group is a single process."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from purepose.errors import InputError

# The other ranks block while the main process validates and saves a model.
_COLLECTIVE_TIMEOUT = timedelta(hours=6)


class ProcessGroup:
    """Process `rank` of `world_size`. Only the main process, rank 0, writes files and prints.

    Every rank must make the same collective calls in the same order. This base class is the single-process
    case.
    """

    rank, world_size, local_world_size = 0, 1, 1
    device: Any = None  # The device assigned to this rank; None in a single process.

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def run_and_broadcast[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` in the main process, and broadcast its result or InputError to all ranks."""
        return function()

    def all_gather[Item](self, items: list[Item]) -> list[Item]:
        """Return the concatenation of `items` from all ranks."""
        return items

    def all_reduce_mean(self, tensor: Any) -> Any:
        """Return the mean of `tensor` over all ranks."""
        return tensor


class DistributedProcessGroup(ProcessGroup):
    """A group launched by `torchrun`, with collectives from Accelerate."""

    def __init__(self, use_cpu: bool) -> None:
        from accelerate import PartialState

        state = PartialState(cpu=use_cpu, timeout=_COLLECTIVE_TIMEOUT)
        self.rank, self.world_size, self.device = state.process_index, state.num_processes, state.device
        self.local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def run_and_broadcast[Result](self, function: Callable[[], Result]) -> Result:
        from accelerate.utils import broadcast_object_list

        try:
            local_result = function() if self.is_main_process else None
        except InputError as error:
            local_result = error  # type: ignore[assignment]
        (result,) = broadcast_object_list([local_result])
        if isinstance(result, InputError):
            raise result
        return result

    def all_gather[Item](self, items: list[Item]) -> list[Item]:
        from accelerate.utils import gather_object

        return gather_object(items)

    def all_reduce_mean(self, tensor: Any) -> Any:
        from accelerate.utils import reduce

        return reduce(tensor, "sum") / self.world_size


def init_process_group(use_cpu: bool) -> ProcessGroup:
    """Return this process's group. It is initialised once, so `use_cpu` applies only to the first call."""
    return DistributedProcessGroup(use_cpu) if int(os.environ.get("WORLD_SIZE", 1)) > 1 else ProcessGroup()
