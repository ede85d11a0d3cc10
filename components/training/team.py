"""The process group of a stage's workers."""

import os
import socket
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed

_PATIENCE = timedelta(hours=6)  # a worker may be slow to arrive; a dead one is noticed by Ray

Item = TypeVar("Item")


def world_size() -> int:
    return int(os.environ.get("RETENTIA_WORKERS", "1"))


def join_team(device: torch.device) -> None:
    """Form torch's default process group from the stage's workers, unless it is there."""
    if world_size() == 1 or distributed.is_initialized():
        return
    rank, host, port = int(os.environ["RANK"]), os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
    listener = None
    if rank == 0:  # torch's own socket would listen on every interface
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, int(port)), family=family).detach()
    store = distributed.TCPStore(
        host, int(port), world_size(), rank == 0, _PATIENCE, master_listen_fd=listener
    )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    fastest = "nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo"
    backend = os.environ.get("RETENTIA_BACKEND", fastest)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=world_size(), timeout=_PATIENCE
    )


def gather(item: Item) -> list[Item]:
    """Each worker's, by rank."""
    items = [item] * world_size()
    if len(items) > 1:
        distributed.all_gather_object(items, item)
    return items
