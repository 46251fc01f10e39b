"""`python cluster.py STATE COMMAND...`: run COMMAND beside a one-node Slurm with two pretend GPUs.

Jobs in the partition `urgent` pre-empt those in `gpu`, which are cancelled.

It needs root, and must start under `unshare --net --mount`, so that the daemons are reachable on a private loopback
only and the machine's own Slurm settings stay as they are.
"""

import os
import socket
import stat
import subprocess
import sys
import time
from pathlib import Path

PARTITIONS = {
    "cpu": "Default=YES PreemptMode=OFF",
    "gpu": "PreemptMode=CANCEL MaxTime=60",
    "urgent": "PriorityTier=2",
}


def settings(state, host):
    return {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmUser": "root",
        "AuthType": "auth/munge",
        "AuthInfo": f"socket={state}/munge.socket",
        "StateSaveLocation": state / "controller",
        "SlurmdSpoolDir": state / "node",
        "SlurmctldPidFile": state / "controller.pid",
        "SlurmdPidFile": state / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "MpiDefault": "none",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_Memory",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",
        "ReturnToService": 2,
        "MinJobAge": 43200,  # There is no accounting, so squeue must remember finished jobs.
        "GresTypes": "gpu",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=32000 Gres=gpu:2",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "CANCEL",
    }


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def until(condition):
    for _ in range(300):
        if condition():
            return
        time.sleep(0.2)
    sys.exit("Slurm did not get there in time")


def main(state, command):
    if [name for _, name in socket.if_nameindex() if output("ip", "-o", "link", "show", "up", "dev", name)]:
        sys.exit("start this under `unshare --net --mount`")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Slurm's resolver does not count 127.0.0.1 as a configured address.
    subprocess.run(["ip", "addr", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    for name in ("controller", "node"):
        (state / name).mkdir(parents=True)
    host = socket.gethostname().partition(".")[0]
    lines = [f"{key}={value}\n" for key, value in settings(state, host).items()]
    lines += [f"PartitionName={name} Nodes={host} State=UP {own}\n" for name, own in PARTITIONS.items()]
    (state / "slurm.conf").write_text("".join(lines))
    for number in (0, 1):
        os.mknod(state / f"gpu{number}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)  # noqa: PTH116
    (state / "gres.conf").write_text(f"Name=gpu File={state}/gpu[0-1]\n")
    # Snakemake removes SLURM_CONF before its inner srun, so the settings must be at the default path.
    subprocess.run(["mount", "--bind", state, "/etc/slurm"], check=True)
    subprocess.run(["mungekey", "--create", f"--keyfile={state}/munge.key"], check=True)
    munge = [f"--{option}={state}/munge.{option}" for option in ("socket", "pid-file", "seed-file")]
    daemons = []
    with (state / "daemons.log").open("w") as log:
        try:
            daemons.append(subprocess.Popen(["munged", "-Ff", f"--key-file={state}/munge.key", *munge], stderr=log))
            until((state / "munge.socket").exists)
            daemons += [subprocess.Popen([name, "-D"], stdout=log, stderr=log) for name in ("slurmctld", "slurmd")]
            until(lambda: output("sinfo", "--noheader", "--format=%t") == "idle")
            return subprocess.run(command).returncode
        finally:
            output("scancel", "--me")
            until(lambda: not output("squeue", "--noheader"))
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
