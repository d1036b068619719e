"""Every cause: whose fault it usually is, how sure that is, and what to say."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from ..model.finding import Confidence
from ..model.job_verdict import Blame, Clue, JobVerdict

_MOST_CLUES = 6
_MOST_RANKS = 64


class Cause(NamedTuple):
    blame: Blame
    confidence: Confidence
    # {who} is a rank, some ranks or a node.
    summary: str
    advice: str


_NODE, _JOB, _SCHEDULER, _UNKNOWN = Blame.NODE, Blame.JOB, Blame.SCHEDULER, Blame.UNKNOWN
_LOW, _MEDIUM, _HIGH = Confidence.LOW, Confidence.MEDIUM, Confidence.HIGH
_ELSEWHERE = "Run the job again on other nodes, and have this one checked."
_SUSPECT = "This is a suspect and no proof. Run the job again on other nodes, and have this one tested."
_IF_SAME_NODE = "If it comes back on the same node only, have that node tested."
_RESUME = "Submit it again, to resume from its last checkpoint."
_RECORD = "Set TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, so that the next hang leaves dumps."
_NO_NODE = "Look for what the nodes share: the job's code and image, the driver, the fabric or the storage."

# fmt: off
CAUSES = {
    "gpu_ecc": Cause(_NODE, _HIGH, "{who} met an uncorrectable error in GPU memory.", _ELSEWHERE),
    "gpu_lost": Cause(_NODE, _HIGH, "{who} lost a GPU.", _ELSEWHERE),
    "gpu_xid": Cause(_NODE, _MEDIUM, "{who} reported a GPU fault, Xid {detail}.", _ELSEWHERE),
    "gpu_wrong_result": Cause(_NODE, _MEDIUM, "{who} computed a result that could not be reproduced.", _SUSPECT),
    "no_gpu": Cause(_NODE, _MEDIUM, "{who} could not start to use a GPU.", _ELSEWHERE),
    "nvlink_error": Cause(_NODE, _MEDIUM, "{who} met an NVLink error.", _ELSEWHERE),
    "gpu_launch_failure": Cause(_NODE, _LOW, "{who} had a GPU kernel fail for no stated reason.", _SUSPECT),
    "ib_port_error": Cause(_NODE, _MEDIUM, "{who} lost an InfiniBand port.", _ELSEWHERE),
    "ib_local_error": Cause(_NODE, _LOW, "{who} had a transfer fail in the node's own network adapter.", _SUSPECT),
    "node_failure": Cause(_NODE, _HIGH, "{who} failed under the job, by the launcher's account.", _ELSEWHERE),
    "launch_failed": Cause(_NODE, _MEDIUM, "{who} could not be made to start the job.", _ELSEWHERE),
    "storage": Cause(_NODE, _LOW, "{who} could not read or write a file system.", _SUSPECT),
    "node_unreachable": Cause(_NODE, _MEDIUM, "{who} stood at one end of every connection that failed.", _SUSPECT),
    "node_silent": Cause(_NODE, _LOW, "{who} fell silent while the rest of the job waited.", _SUSPECT),
    "rank_behind": Cause(_NODE, _MEDIUM, "{who} kept the other ranks waiting.", _SUSPECT),
    "rank_unresponsive": Cause(_NODE, _MEDIUM, "{who} stopped answering NCCL.", _SUSPECT),

    "cuda_oom": Cause(_JOB, _HIGH, "{who} ran out of GPU memory.",
                      "Use a smaller batch, or spread the model over more GPUs."),
    "host_oom": Cause(_JOB, _HIGH, "{who} ran out of host memory.",
                      "Ask for more memory, or use fewer data loader workers."),
    "shared_memory": Cause(_JOB, _MEDIUM, "{who} ran out of shared memory.",
                           "Give the job a larger /dev/shm, or use fewer data loader workers."),
    "disk_full": Cause(_JOB, _MEDIUM, "{who} ran out of disk space or quota.", "Free some space, or write elsewhere."),
    "python_exception": Cause(_JOB, _HIGH, "{who} raised {detail}.",
                              "Read that traceback in the job's output. The other ranks' errors follow from it."),
    "device_assert": Cause(_JOB, _MEDIUM, "{who} failed an assertion in a GPU kernel.",
                           "Look for an index or a label that is out of range. CUDA_LAUNCH_BLOCKING=1 shows the line."),
    "illegal_access": Cause(_JOB, _LOW, "{who} ran a GPU kernel that used a bad address or instruction.",
                            f"Run it with CUDA_LAUNCH_BLOCKING=1 to find the kernel. {_IF_SAME_NODE}"),
    "nan": Cause(_JOB, _MEDIUM, "{who} computed a loss or gradient that is not a number.",
                 f"Check the data, the learning rate and the precision. {_IF_SAME_NODE}"),
    "mismatched_collectives": Cause(_JOB, _MEDIUM, "The ranks did not call the same collectives in the same order.",
                                    "Look for code that only some ranks run. TORCH_DISTRIBUTED_DEBUG=DETAIL helps."),
    "rank_ahead": Cause(_JOB, _LOW, "{who} entered a collective that most ranks never called.",
                        "Look for code that only some ranks run, or for data that ends sooner on some."),
    "rank_left": Cause(_JOB, _MEDIUM, "{who} ended while the other ranks still trained.",
                       "Look for data that ends sooner on some ranks, or for an exit that only some take."),
    "rank_busy": Cause(_JOB, _LOW, "{who} had other work, such as a checkpoint, until the others timed out.",
                       "Raise the process group's timeout, or share that work between the ranks."),
    "job_setup": Cause(_JOB, _MEDIUM, "{who} could not run as the job is set up.",
                       "Check the job's command, ports and image, and the GPUs that it asks for."),
    "killed": Cause(_JOB, _LOW, "{who} died of SIGKILL, and the output does not say who sent it.",
                    f"The usual sender is the kernel, for lack of memory. {_IF_SAME_NODE}"),
    "crashed": Cause(_JOB, _LOW, "{who} crashed in native code.",
                     f"Run it with PYTHONFAULTHANDLER=1 to see where. {_IF_SAME_NODE}"),

    "time_limit": Cause(_SCHEDULER, _HIGH, "The job reached its time limit.", _RESUME),
    "preempted": Cause(_SCHEDULER, _HIGH, "The job was preempted.", _RESUME),
    "requeued": Cause(_SCHEDULER, _MEDIUM, "The job was requeued.", "It starts again by itself."),
    "cancelled": Cause(_SCHEDULER, _MEDIUM, "The job was cancelled.", "The scheduler's accounting says by whom."),
    "terminated": Cause(_SCHEDULER, _LOW, "The job was told to stop by a signal, with no error before it.",
                        "Look in the scheduler for an eviction or a cancellation."),

    "widespread": Cause(_UNKNOWN, _LOW, "Several nodes met the same error at once, so it points to none.", _NO_NODE),
    "some_node_failed": Cause(_UNKNOWN, _LOW, "Slurm ended the job for a node failure, and the output names no node.",
                              "slurmctld's log names it."),
    "gpu_memory_taken": Cause(_UNKNOWN, _LOW, "{who} ran out of GPU memory, most of which something else held.",
                              "Check that each rank picks its own GPU, and that no earlier process is left on it."),
    "exited": Cause(_UNKNOWN, _LOW, "{who} exited with a failure, and left no known error.",
                    f"Read that process's last lines. {_IF_SAME_NODE}"),
    "cuda_error": Cause(_UNKNOWN, _LOW, "{who} met a CUDA error that either the code or a GPU can cause.",
                        f"Run it with CUDA_LAUNCH_BLOCKING=1. {_IF_SAME_NODE}"),
    "timeout": Cause(_UNKNOWN, _LOW, "The ranks waited in vain for a collective, and no node stands out.", _RECORD),
    "network": Cause(_UNKNOWN, _LOW, "Connections between the ranks failed, and no single node stands out.",
                     "Test the job's nodes in pairs. With NCCL_DEBUG=INFO, the next failure's addresses have names."),
    "rendezvous": Cause(_UNKNOWN, _LOW, "The ranks did not all find each other.",
                        "Check the master's address and port, and that every node started the job."),
    "stalled": Cause(_UNKNOWN, _LOW, "The job had stopped making steps long before it was ended.", _RECORD),
    "no_error": Cause(_UNKNOWN, _LOW, "The output shows no known error since the job's last steps.",
                      "If the job has failed, look for a separate file with its standard error."),
    "no_output": Cause(_UNKNOWN, _LOW, "There is no output to read.", "Give the job's output files."),
}
# fmt: on


def verdict(
    name: str,
    clues: Sequence[Clue] = (),
    *,
    nodes: Sequence[str] = (),
    ranks: Sequence[int] = (),
    confidence: Confidence | None = None,
    detail: str = "",
) -> JobVerdict:
    """`nodes` are where it happened. They become suspects only if the cause is a node's."""
    cause = CAUSES[name]
    is_node = cause.blame is Blame.NODE
    summary = cause.summary.format(who=_who(nodes, ranks, is_node), detail=detail)
    if is_node and not nodes:
        summary += " Which node that was is not known."
    return JobVerdict(
        cause.blame,
        name,
        confidence or cause.confidence,
        summary,
        cause.advice,
        list(nodes) if is_node else [],
        list(ranks[:_MOST_RANKS]),
        list(clues[:_MOST_CLUES]),
    )


def _who(nodes: Sequence[str], ranks: Sequence[int], is_node: bool) -> str:
    if ranks:
        who = f"Rank{'s' * (len(ranks) > 1)} {_listed(ranks)}"
        return f"{who} on {_listed(nodes)}" if is_node and nodes else who
    if nodes:
        return f"Node{'s' * (len(nodes) > 1)} {_listed(nodes)}" if is_node else f"A process on {_listed(nodes)}"
    return "A process"


def _listed(items: Sequence[object]) -> str:
    words = [str(item) for item in items[:4]]
    if len(items) > 4:
        words[3] = f"{len(items) - 3} more"
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
