"""A small, strict launcher with a PMI-1 server: pmi_launcher.py SETTINGS COMMAND...

SETTINGS is JSON for Launcher's fields. It prints, as JSON, each rank's output and commands.
"""

import dataclasses
import json
import os
import socket
import subprocess
import sys
import threading

from harness import TIMEOUT

LINE_BYTES = 1024


@dataclasses.dataclass
class Launcher:
    size: int = 3
    # "descriptor" and "port" are Hydra's two ways, and "mpirun_rsh" is MVAPICH's.
    way: str = "descriptor"
    value_limit: int = 1024
    # A command's reply in place of the right one. "" is silence, and None hangs up.
    replies: dict = dataclasses.field(default_factory=dict)

    def __post_init__(self):
        self.pending, self.visible = {}, {}
        self.barrier = threading.Barrier(self.size, lambda: self.visible.update(self.pending))
        self.commands = [[] for _ in range(self.size)]
        self.listener = socket.create_server(("127.0.0.1", 0))

    def answer(self, words):
        name, key = words["cmd"], words.get("key")
        if name == "initack":
            settings = f"size={self.size}", f"rank={words['pmiid']}", "debug=0"
            return "\ncmd=set ".join(["cmd=initack", *settings])
        if name == "put" and key not in self.pending and len(words["value"]) < self.value_limit:
            self.pending[key] = words["value"]
            return "cmd=put_result rc=0"
        if name == "get" and words["kvsname"] == "kvs_7" and key in self.visible:
            return f"cmd=get_result rc=0 msg=success value={self.visible[key]}"
        if name == "barrier_in":
            self.barrier.wait()
        return {
            "init": "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
            "get_maxes": f"cmd=maxes kvsname_max=256 keylen_max=64 vallen_max={self.value_limit}",
            "get_my_kvsname": "cmd=my_kvsname kvsname=kvs_7",
            "barrier_in": "cmd=barrier_out",
            "finalize": "cmd=finalize_ack",
        }.get(name, f"cmd={name}_result rc=-1")

    def serve(self, connection, rank=None):
        with connection, connection.makefile("r") as lines:
            while line := lines.readline(LINE_BYTES):
                words = dict(word.split("=") for word in line.split())
                rank = int(words.get("pmiid", rank))
                self.commands[rank].append(words["cmd"])
                name = words["cmd"]
                reply = self.replies[name] if name in self.replies else self.answer(words)
                if reply is None:
                    return
                connection.sendall(f"{reply}\n".encode() if reply else b"")

    def accept_all(self):
        while True:
            self.in_background(self.serve, self.listener.accept()[0])

    def in_background(self, function, *arguments):
        threading.Thread(target=function, args=arguments, daemon=True).start()

    def start(self, rank, command):
        ours, theirs = socket.socketpair()
        port = {"PMI_ID": rank, "PMI_PORT": f"127.0.0.1:{self.listener.getsockname()[1]}"}
        variables = {
            "descriptor": {"PMI_RANK": rank, "PMI_SIZE": self.size, "PMI_FD": theirs.fileno()},
            "port": port,
            "mpirun_rsh": port | {"MV2_COMM_WORLD_RANK": rank, "MV2_COMM_WORLD_SIZE": self.size},
        }[self.way]
        self.in_background(self.serve, ours, rank)
        with theirs:
            return subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                env=os.environ | {name: str(value) for name, value in variables.items()},
                pass_fds=[theirs.fileno()],
                stdout=subprocess.PIPE,
                text=True,
            )

    def run(self, command):
        self.in_background(self.accept_all)
        ranks = [self.start(rank, command) for rank in range(self.size)]
        outputs = [rank.communicate(timeout=TIMEOUT)[0].strip() for rank in ranks]
        assert [rank.returncode for rank in ranks] == [0] * self.size, outputs
        return {"outputs": outputs, "commands": self.commands, "values": [*self.pending.values()]}


if __name__ == "__main__":
    print(json.dumps(Launcher(**json.loads(sys.argv[1])).run(sys.argv[2:])))
