"""The lines of a job's output that mean something, as CUDA, NCCL, gloo, PyTorch, Slurm and the launchers write them."""

from __future__ import annotations

import re
from enum import Enum
from typing import NamedTuple, Pattern


class Kind(Enum):
    """Where a kind can decide a verdict, its value is the name of the cause."""

    # Faults of the node that reports them, or that they name.
    ECC = "gpu_ecc"
    GPU_LOST = "gpu_lost"
    XID = "gpu_xid"
    WRONG_RESULT = "gpu_wrong_result"
    NO_GPU = "no_gpu"
    NVLINK = "nvlink_error"
    KERNEL_FAILED = "gpu_launch_failure"
    PORT_DOWN = "ib_port_error"
    ADAPTER = "ib_local_error"
    STORAGE = "storage"
    NODE_FAILURE = "node_failure"
    NOT_STARTED = "launch_failed"
    # Faults of a process.
    CUDA_OOM = "cuda_oom"
    GPU_TAKEN = "gpu_memory_taken"
    HOST_OOM = "host_oom"
    SHARED_MEMORY = "shared_memory"
    DISK_FULL = "disk_full"
    DEVICE_ASSERT = "device_assert"
    ILLEGAL_ACCESS = "illegal_access"
    NAN = "nan"
    MISMATCH = "mismatched_collectives"
    SETUP = "job_setup"
    CUDA_ERROR = "cuda_error"
    EXCEPTION = "python_exception"
    KILLED = "killed"
    CRASHED = "crashed"
    EXIT = "exited"
    LEFT = "rank_left"
    # The job is ended from outside.
    TIME_LIMIT = "time_limit"
    PREEMPTED = "preempted"
    REQUEUED = "requeued"
    CANCELLED = "cancelled"
    SOME_NODE_FAILED = "some_node_failed"
    STEP_CANCELLED = "step_cancelled"
    TERMINATED = "terminated"
    TEARDOWN = "teardown"
    # What a rank says when another has failed.
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    CLOSED = "closed"
    NETWORK = "network"
    RENDEZVOUS = "rendezvous"
    # Facts.
    COUNTERS = "counters"
    ABSENT = "absent"
    BUSY = "busy"
    TRACEBACK = "traceback"
    PORT_UP = "port_up"
    ADDRESS = "address"
    START = "start"
    # These only steer the reading.
    COMPLETION = "completion"
    REPORT = "report"
    EXCUSE = "excuse"
    HARMLESS = "harmless"


COMPLAINTS = frozenset({Kind.TIMEOUT, Kind.UNREACHABLE, Kind.CLOSED, Kind.NETWORK, Kind.RENDEZVOUS})
DEATHS = frozenset({Kind.EXIT, Kind.KILLED, Kind.CRASHED})
ENDINGS = frozenset({Kind.TIME_LIMIT, Kind.PREEMPTED, Kind.REQUEUED, Kind.CANCELLED, Kind.SOME_NODE_FAILED})
TEARDOWNS = frozenset({Kind.STEP_CANCELLED, Kind.TERMINATED, Kind.TEARDOWN})


class Rule(NamedTuple):
    kind: Kind
    # The line has one of these, as whole words. They hold no digits, since lines are sorted without theirs.
    phrases: tuple[str, ...]
    # The line must also match this, if there is one.
    needs: Pattern[str] | None
    # This only adds groups, if it matches.
    reads: Pattern[str] | None
    # A job can live through it.
    is_warning: bool


def _rule(kind: Kind, *phrases: str, needs: str = "", reads: str = "", is_warning: bool = False) -> Rule:
    return Rule(kind, phrases, re.compile(needs) if needs else None, re.compile(reads) if reads else None, is_warning)


# The groups: `rank`, `local` (the rank within the node), `task` and `host` say who speaks; `named` is a host that a
# launcher speaks of; `status` is how a process or a transfer ended; `detail`, `detail2` and so on are kept for judging.
_N = r"\d{1,9}"
_HOST = r"\w[\w.-]{0,99}"
_HOSTS = r"\w[\w.,\[\]-]{0,199}"
_PEER = r"(?P<detail>[\w:][\w.:%-]{0,99})"
_ENDED = r"\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED AT"
_MEGATRON = rf"Rank (?P<rank>{_N}), node (?P<host>{_HOST}), device \d+(?:, iteration (?P<detail>{_N}))?"
_HARDWARE_XIDS = "48|62|64|74|79|94|95|119|120|140|143|149"

# fmt: off
# The first rule that matches a line decides. So a cause stands above the wrappers that quote it.
RULES = (
    # Start-up.
    _rule(Kind.ADDRESS, "Bootstrap: Using", "Bootstrap : Using", "NET/Socket : Using", "; OOB",
          needs=rf"(?:Using|OOB) (?:\[\d+\])?[\w.-]+:{_PEER}<\d+>"),
    # TensorFlow says so in any process that is kept off the GPUs, such as a data loader.
    _rule(Kind.HARMLESS, "NCCL INFO", "failed call to cuInit"),
    _rule(Kind.START, "Setting OMP_NUM_THREADS", "Rendezvous complete for workers", "dist_world_size=",
          "using world size", "resumed from", "Resumed from", "resuming from", "Resuming from",
          "successfully loaded checkpoint", needs="^(?!.*(?:Error|Exception))"),

    # Slurm. The host after ON is merely the first of the job.
    _rule(Kind.TIME_LIMIT, "DUE TO TIME LIMIT", "DeadlineExceeded", "has exceeded its time limit"),
    _rule(Kind.PREEMPTED, "DUE TO PREEMPTION"),
    _rule(Kind.REQUEUED, "DUE TO JOB REQUEUE"),
    _rule(Kind.SOME_NODE_FAILED, "DUE TO NODE FAILURE"),
    _rule(Kind.CANCELLED, "*** JOB", needs=_ENDED),
    _rule(Kind.STEP_CANCELLED, "*** STEP", needs=_ENDED),
    _rule(Kind.NODE_FAILURE, "Node failure on", needs=rf"error: Node failure on (?P<named>{_HOSTS})"),
    # A slow prolog on any node lets the credential expire, and the other reasons are the job's.
    _rule(Kind.NOT_STARTED, "Task launch for",
          needs=rf"^(?!.*(?:credential|Invalid|already)).*failed on node (?P<named>{_HOST}):"),
    _rule(Kind.HOST_OOM, "oom_kill event", "oom_kill events", "oom-kill event", "Exceeded job memory limit",
          "Exceeded step memory limit", "OOMKilled", "Memory cgroup out of memory"),
    _rule(Kind.EXIT, "srun: error",
          needs=rf"srun: error: (?P<named>{_HOST}): tasks? (?P<detail>(?P<task>{_N})[\d,-]*): (?P<status>.+)"),
    _rule(Kind.TEARDOWN, "Terminating StepId", "Terminating job step", "Job step aborted", "Force Terminated",
          "forcefully exiting via"),

    # torchrun, DeepSpeed, pdsh, Open MPI and the shell.
    _rule(Kind.EXIT, "failed (exitcode", needs=rf"exitcode: (?P<status>-?{_N})\) local_rank: (?P<local>{_N})"),
    _rule(Kind.REPORT, "  host      :", needs=rf"host +: (?P<host>{_HOST})"),
    _rule(Kind.REPORT, "  rank      :", needs=rf"rank +: (?P<rank>{_N}) \(local_rank: (?P<local>{_N})"),
    _rule(Kind.EXIT, "  exitcode  :", needs=rf"exitcode +: (?!-15)(?P<status>-?{_N})"),
    _rule(Kind.EXIT, "exits with return code", needs=rf"return code = (?P<status>-?{_N})"),
    _rule(Kind.NOT_STARTED, "ssh: connect to host", needs=rf"connect to host (?P<named>{_HOST}) port"),
    _rule(Kind.EXIT, "ssh exited with exit code", needs=rf"(?P<named>{_HOST}): ssh exited with (?P<status>.+)"),
    _rule(Kind.NODE_FAILURE, "Remote daemon:", needs=rf"Remote daemon: \S+ on node (?P<named>{_HOST})"),
    _rule(Kind.EXIT, "noticed that process rank",
          needs=rf"rank (?P<rank>{_N}) with PID \d+ on node (?P<named>{_HOST}) exited on (?P<status>signal {_N})"),
    _rule(Kind.EXIT, "ProcessExitedException", needs=r"terminated with (?P<status>.+)"),
    _rule(Kind.EXIT, "CalledProcessError", needs=r"python.*\]' (?:died with|returned non-zero) (?P<status>.+)"),
    _rule(Kind.EXIT, "Killed", "Segmentation fault", needs=r"line \d+: +\d+ (?P<status>Killed|Segmentation fault)"),
    _rule(Kind.CRASHED, "Fatal Python error: Segmentation fault", "Fatal Python error: Bus error",
          "(Segmentation fault: address", "killed by signal: Segmentation fault"),
    _rule(Kind.KILLED, "killed by signal: Killed"),
    _rule(Kind.TERMINATED, "death signal, shutting down", "SignalException", "killed by signal: Terminated",
          "KeyboardInterrupt", "SIGTERMException", "Received SIGTERM", "received SIGTERM"),
    # PyTorch warns of this when Python ends in an orderly way, so the process was neither stuck nor killed.
    _rule(Kind.LEFT, "was not called before program exit", "NOT been destroyed before we destruct", is_warning=True),
    _rule(Kind.HARMLESS, "ChildFailedError", "ProcessRaisedException"),
    _rule(Kind.TRACEBACK, "]: Traceback (most recent call last)", needs=r"\[rank\d+\]: Traceback"),
    _rule(Kind.EXCUSE, "Exception ignored in", "--- Logging error ---", "Exception in thread"),

    # The GPU and its driver.
    _rule(Kind.ECC, "uncorrectable ECC error encountered", "CUDA_ERROR_ECC_UNCORRECTABLE", "cudaErrorECCUncorrectable"),
    _rule(Kind.XID, "NVRM: Xid", needs=rf"Xid \(\S+\): (?P<detail>{_HARDWARE_XIDS}),", is_warning=True,
          reads=rf"(?P<host>{_HOST}) kernel: "),
    _rule(Kind.GPU_LOST, "GPU is lost", "fallen off the bus", "Unable to determine the device handle",
          "NVMLError_GpuIsLost", "GPU requires reset"),
    _rule(Kind.GPU_LOST, "failed: Unknown Error", needs="nvmlDeviceGet"),
    _rule(Kind.NVLINK, "uncorrectable NVLink error", "CUDA_ERROR_NVLINK_UNCORRECTABLE", "cudaErrorNvlinkUncorrectable",
          "peer GPU memory over nvlink"),
    _rule(Kind.WRONG_RESULT, "Possible transient error", reads=_MEGATRON),
    _rule(Kind.NO_GPU, "CUDA driver initialization failed", "No CUDA GPUs are available", "CUDA unknown error",
          "no CUDA-capable device is detected", "CUDA_ERROR_NO_DEVICE", "system not yet initialized",
          "CUDA_ERROR_SYSTEM_NOT_READY", "busy or unavailable", "Found no NVIDIA driver", "no GPUs found",
          "Driver/library version mismatch", "unsupported display driver", "driver version is insufficient",
          "NVIDIA driver on your system is too old", "invalid device ordinal", "Failed to initialize NVML",
          "Unexpected error from cudaGetDeviceCount", "couldn't communicate with the NVIDIA driver",
          "No devices were found", "Failed to bind NVLink SHARP"),
    _rule(Kind.NO_GPU, "nvidia-container-cli", needs="(?:detection|initialization|device) error"),
    _rule(Kind.KERNEL_FAILED, "unspecified launch failure", "CUDA_ERROR_LAUNCH_FAILED", "CUDA error: unknown error",
          "the launch timed out and was terminated", "'unknown error'", needs="CUDA|[Cc]uda|launch"),

    # The job's own faults.
    _rule(Kind.CUDA_OOM, "CUDA out of memory", "CUDA error: out of memory", "CUDA_ERROR_OUT_OF_MEMORY",
          "'out of memory'", "CUBLAS_STATUS_ALLOC_FAILED", "Failed to CUDA calloc", "RESOURCE_EXHAUSTED: Out of"),
    _rule(Kind.HOST_OOM, "DefaultCPUAllocator", "std::bad_alloc", "] Cannot allocate memory"),
    _rule(Kind.SHARED_MEMORY, "insufficient shared memory", "out of shared memory", "killed by signal: Bus error",
          "Error while creating shared memory segment"),
    _rule(Kind.DISK_FULL, "Disk quota exceeded", "No space left on device"),
    _rule(Kind.STORAGE, "Input/output error", "Stale file handle", "Cannot send after transport endpoint shutdown",
          "] Transport endpoint is not connected", "Structure needs cleaning"),
    _rule(Kind.DEVICE_ASSERT, "device-side assert triggered"),
    _rule(Kind.DEVICE_ASSERT, "] Assertion", needs=r"thread: \[[\d,]+\] Assertion"),
    _rule(Kind.ILLEGAL_ACCESS, "an illegal memory access was", "an illegal instruction was", "misaligned address",
          "CUDA_ERROR_ILLEGAL_ADDRESS"),
    _rule(Kind.NAN, "found NaN in", "found Inf in", "Unexpected result nan", "Unexpected result inf", reads=_MEGATRON),
    _rule(Kind.NAN, "returned nan values", "Loss is nan", "Loss is NaN", "loss is NaN", "loss is nan", "NaN loss",
          "loss scale already at minimum", "Minimum loss scale reached", "is non-finite"),
    _rule(Kind.NAN, "loss nan", "loss: nan", "loss=nan", "loss': nan", "loss: NAN", is_warning=True),
    _rule(Kind.MISMATCH, "Detected mismatch between collectives", "Expected to have finished reduction",
          "op.preamble.length <= op.nbytes", "Message truncated : received"),
    _rule(Kind.SETUP, "ncclInvalidUsage", "Duplicate GPU detected", "no kernel image is available",
          "invalid configuration argument", "error: unrecognized arguments", "the following arguments are required",
          "can't open file", "error: execve()", "Unable to create step for job"),
    _rule(Kind.SETUP, "Address already in use", "address already in use", needs="Error"),

    # PyTorch's view of a hang.
    _rule(Kind.COUNTERS, "last enqueued", "Last enqueued",
          needs=r"enqueued (?:NCCL )?work: (?P<detail>-?\d{1,18}),.{0,80}?"
                r"completed (?:NCCL )?work: (?P<detail2>-?\d{1,18})",
          reads=r"\[PG (?:ID \d+ PG GUID )?(?P<detail3>\w{1,64})"),
    _rule(Kind.ABSENT, "failed to pass monitoredBarrier", needs=r"Ranks? (?P<detail>\d[\d, ]{0,200}) failed to pass"),
    _rule(Kind.ABSENT, "but didn't join collective", "are the lagging ranks",
          needs=r"\[(?P<detail>\d[\d, ]{0,200})\] (?:finished collective|are the lagging)"),
    # A value counts only with the mark after it, since the file may be cut off within it.
    _rule(Kind.TIMEOUT, "collective operation timeout",
          reads=r"SeqNum=(?P<detail>\d{1,18}), OpType=(?P<detail2>\w{1,40})[,)]"
                r"(?: NumelIn=(?P<detail3>\d{1,18})[,)])?"),
    _rule(Kind.TIMEOUT, "ms for recv operation", "ms for send operation", "successfully reached monitoredBarrier"),

    # The network.
    _rule(Kind.PORT_DOWN, "async event", "async fatal event", is_warning=True,
          needs=r"event ?: (?:port error|(?:local |device )?catastrophic error|local catastrophic|device fatal)"),
    _rule(Kind.PORT_UP, "async event", needs=r"event ?: port active", is_warning=True),
    _rule(Kind.COMPLETION, "Got completion", needs=r"with (?:status=|error )(?:\w+\()?(?P<status>\d{1,3})",
          reads=rf"from peer {_PEER}<"),
    _rule(Kind.RENDEZVOUS, "RendezvousTimeoutError", "RendezvousConnectionError", "RendezvousClosedError",
          "DistStoreError", "waiting for clients", "store based barrier on rank", "client socket has timed out",
          "retrieving ncclUniqueId", "Socket Timeout", "failed to connect to any network address",
          "connectFullMesh failed"),
    _rule(Kind.UNREACHABLE, "No route to host", "Connection timed out", "Network is unreachable",
          needs=r"NCCL WARN|[Ss]ocket[A-Z]|gloo",
          reads=rf"(?:[Cc]onnect to|recv from|send to|error) \[?{_PEER}(?:<|\]:)"),
    _rule(Kind.CLOSED, "Connection closed by remote peer", "Connection closed by peer", "Connection reset by peer",
          "Connection refused", "Software caused connection abort", "Broken pipe", "failed to recv, got",
          "Connection was likely closed", needs=r"NCCL WARN|[Ss]ocket[A-Z]|gloo|Net :|Dist\w+Error|RuntimeError: [BC]",
          reads=rf"(?:by peer|remote peer|[Cc]onnect to|recv from|send to|error) \[?{_PEER}(?:<|\]:)"),
    _rule(Kind.CLOSED, "remote process exited or there was a network error", "ncclRemoteError", "DistNetworkError",
          "Application timeout caused pair closure", "communicator was aborted"),
    _rule(Kind.CUDA_ERROR, "CUDA error:", "cuDNN error:", "Cuda failure", "Triton Error [CUDA]", "cuBLAS Error"),
    _rule(Kind.NETWORK, "ncclSystemError", "ncclInternalError", "ncclUnhandledCudaError", "NCCL error", "NCCL Error",
          "DistBackendError", "completed with error. RC", "WARN Call to ibv"),
    _rule(Kind.NETWORK, "gloo/transport", needs="Error|Exception"),

    # Work that one rank may do while the others wait.
    _rule(Kind.BUSY, "checkpoint", "Checkpoint", "Saving model", "evaluation", "Evaluating", "evaluating",
          "validation", "Tokenizing", "tokenizing", "Downloading", "downloading", "preprocessing", is_warning=True,
          needs=r"^(?!.*(?:Error|Exception|File \"|[Ss]aved|[Dd]one|[Ff]inished|[Ll]oad(?:ed|ing) c|loss))"),
)
# fmt: on

# The last line of a traceback, once the launcher's prefixes are gone. It is tried when no rule matches.
EXCEPTION = re.compile(
    r" {0,2}(?:[A-Za-z_]\w*\.){0,8}(?P<detail>(?:[A-Z_]\w{0,60})?(?:Error|Exception)|StopIteration"
    r"|(?<=\.)(?:[A-Z][a-z]{1,20}){2,6}(?<!Warning)(?=: ))(?:: |:?$)"
)
# Any line that may be one. grep reads this too.
MAY_RAISE = re.compile(r"Error|Exception|StopIteration|\.[A-Z][A-Za-z]{3,60}: ")
WARNING = re.compile(r"Warning\b|WARNING|\[W[\d ]|\b[Rr]etrying\b|\b[Ss]kipping\b")
# A line of training. Its last group tells one step from another.
PROGRESS = (
    re.compile(
        r"(?i)\b(?:global[_ ])?(?:step|iter|iteration|batch)\b[\"']?[ =:#\[]*(\d+)"
        r"(?=.{0,300}?(?:loss|\blr\b|tok(?:en)?s|samples|elapsed|tflops))"
    ),
    re.compile(r"(?:^|: |Epoch[^|]{0,20}|Train[^|]{0,20})(?<![a-z)]: ) *\d+%\|[^|]*\| *(\d+)/\d+"),
    re.compile(r"(?i)(?:\b|_)loss[\"']? ?[=:] ?[\"']?(\d+\.\d+)"),
)

# How a process ended, by the launcher's words. Any other status is a plain exit.
STATUSES = (
    (Kind.HOST_OOM, re.compile(r"Out Of Memory")),
    (Kind.KILLED, re.compile(r"Killed|SIGKILL|^-9$|\b(?:137|247)\b|signal 9\b")),
    (Kind.CRASHED, re.compile(r"Segmentation|Bus error|Illegal|SIGSEGV|SIGBUS|^-(?:4|7|11)$|\b139\b|signal 11\b")),
    (Kind.TERMINATED, re.compile(r"Terminated|SIGTERM|^-15$|\b143\b|signal 15\b")),
)
# InfiniBand's completion statuses. Others, such as the flush (5), only follow from an earlier error.
COMPLETIONS = {
    **dict.fromkeys((1, 2, 4, 8, 19), Kind.ADAPTER),
    **dict.fromkeys((11, 12, 13), Kind.UNREACHABLE),
}
