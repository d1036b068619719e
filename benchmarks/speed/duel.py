"""Times one GPU reset by gpu-runbooks and one by ansible-rulebook, in turn, each on a fresh node."""

from contextlib import nullcontext
from pathlib import Path
from statistics import median

from . import bench, rulebook, ssh
from .bench import Repair


def measure(folder: Path, peer: Path, rounds: int, *, over_ssh: bool = False, tuned: bool = True) -> None:
    lab = bench.new_lab(folder, 2 * (rounds + 1))
    ours, theirs, pings = [], [], []
    with (
        ssh.in_front_of(lab, tuned=tuned) if over_ssh else nullcontext(),
        bench.ours(lab) as service,
        rulebook.listening(peer, lab) as (send_to_peer, peers_pid),
    ):
        for our_node, their_node in zip(lab.names[::2], lab.names[1::2], strict=True):
            ours.append(bench.repair(lab, our_node, service.send))
            theirs.append(bench.repair(lab, their_node, send_to_peer))
            pings.append(bench.ping(lab))
        memory = bench.megabytes(service.process.pid), bench.megabytes(peers_pid)
    # The first round warms both up.
    we, they, ping = typical("ours", ours[1:]), typical("peer", theirs[1:]), median(pings[1:])
    print(f"  ping: {ping:.2f} s. Idle memory: ours {memory[0]:.0f} MB, peer {memory[1]:.0f} MB")
    bench.judged("back in service, to the peer", we.back / they.back, 0.5 if tuned else 0.8)
    bench.judged("back in service, to ping", we.back / ping, 2.6)
    bench.judged("fenced, to the peer", we.fenced / they.fenced, 1)


def typical(name: str, repairs: list[Repair]) -> Repair:
    fenced, back = zip(*repairs, strict=True)
    print(f"  {name}: fenced {median(fenced):.2f} s, back {median(back):.2f} s ({min(back):.2f} to {max(back):.2f})")
    return Repair(median(fenced), median(back))
