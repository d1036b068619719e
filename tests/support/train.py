"""A small real training job: PyTorch with gloo on loopback, started by torchrun or by plain srun.

One rank can be made to fail at a step. That happens only in a run that starts without a checkpoint.
"""

import argparse
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "8")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import torch
import torch.distributed as dist


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the checkpoint and, under traces/, the flight recorder dumps")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--pause", type=float, default=0.05, help="seconds that each step takes")
    parser.add_argument("--timeout", type=float, default=5, help="seconds that a collective may take")
    parser.add_argument("--fault", choices=("kill", "stop", "slow", "raise"))
    parser.add_argument("--fault-rank", type=int, default=1)
    parser.add_argument("--fault-step", type=int, default=4, help="at least 2, so that there is a checkpoint")
    parser.add_argument("--delay", type=float, default=1, help="seconds that the slow rank adds to each step")
    return parser.parse_args()


def join(options):
    """Gives the rank, and a group with the short timeout. The start has a longer one, since imports are slow."""
    if "RANK" in os.environ:
        dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    else:
        # A file needs no port, and each run needs a new one.
        run = "-".join(os.environ.get(f"SLURM_{name}", "0") for name in ("JOB_ID", "RESTART_COUNT", "STEP_ID"))
        dist.init_process_group(
            "gloo",
            init_method=(options.folder.resolve() / f"rendezvous-{run}").as_uri(),
            rank=int(os.environ["SLURM_PROCID"]),
            world_size=int(os.environ["SLURM_NTASKS"]),
            timeout=timedelta(seconds=120),
        )
    dist.barrier()
    return dist.get_rank(), dist.new_group(timeout=timedelta(seconds=options.timeout))


def fail(options):
    if options.fault == "slow":
        time.sleep(options.delay)
    elif options.fault == "raise":
        raise ValueError("the batch has no labels")
    else:
        os.kill(os.getpid(), signal.SIGKILL if options.fault == "kill" else signal.SIGSTOP)


def dump(folder, rank):
    """NCCL's watchdog does this by itself. With gloo the program has to."""
    (folder / "traces").mkdir(exist_ok=True)
    (folder / f"traces/trace_rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace(True, False, False))


def train(options, rank, group):
    checkpoint = options.folder / "checkpoint.pt"
    done, weights = torch.load(checkpoint) if checkpoint.exists() else (0, torch.zeros(8))
    if done and rank == 0:
        print(f"resumed from step {done}", flush=True)
    for step in range(done + 1, options.steps + 1):
        if options.fault and not done and rank == options.fault_rank and step >= options.fault_step:
            fail(options)
        time.sleep(options.pause)
        inputs = torch.randn(32, 8, generator=torch.Generator().manual_seed(step * 1000 + rank))
        loss = ((inputs @ weights.requires_grad_() - inputs.sum(dim=1)) ** 2).mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        dist.all_reduce(gradient, group=group)
        weights = weights.detach() - 0.05 * gradient / dist.get_world_size()
        if rank == 0:
            torch.save((step, weights), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            print(f"step {step} loss {loss.item():.4f}", flush=True)


def main():
    options = arguments()
    options.folder.mkdir(parents=True, exist_ok=True)
    rank, group = join(options)
    try:
        train(options, rank, group)
    except RuntimeError:
        dump(options.folder, rank)
        raise
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
