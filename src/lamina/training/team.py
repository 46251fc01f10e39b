"""The processes that train one run together. Alone, every method does nothing."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lamina.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    _on_host: Any = None
    """A gloo group, so that agreeing on a flag never waits for a GPU."""

    @classmethod
    def join(cls, *, cuda: bool) -> "Team":
        """In a process that torchrun started."""
        if cuda:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if cuda else "gloo")
        return cls(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))

    def leave(self) -> None:
        dist.barrier(self._on_host)
        dist.destroy_process_group()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def replicate(self, module: nn.Module) -> nn.Module:
        """Gradients of the result are averaged over the team."""
        if self.size == 1:
            return module
        if next(module.parameters()).is_cuda:
            module = nn.SyncBatchNorm.convert_sync_batchnorm(module)
        elif any(isinstance(part, nn.modules.batchnorm._BatchNorm) for part in module.modules()):
            raise InputError("only GPUs can share BatchNorm's statistics; remove `resources.train.processes`")
        return DistributedDataParallel(module, find_unused_parameters=True)

    def any(self, *flags: bool) -> list[bool]:
        """Each flag, true for all if it is true for one."""
        if self.size == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self._on_host)
        return [bool(vote) for vote in votes]

    def sum(self, count: int) -> int:
        if self.size == 1:
            return count
        total = torch.tensor(count)
        dist.all_reduce(total, group=self._on_host)
        return int(total)

    def mean(self, values: Tensor) -> Tensor:
        """On the CPU."""
        values = values.cpu()
        return values if self.size == 1 else torch.stack(self.gather(values)).mean(dim=0)

    def gather(self, value: T) -> list[T]:
        """Everyone's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, group=self._on_host)
        return values


ALONE = Team()
