"""TCP alone: each host sends the next as many bytes as an all-reduce has to, and adds nothing."""

from __future__ import annotations

import os
import socket
import threading
import time

from .serving import Routine, serve
from .works import Work

PORT = 5000
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def dial() -> socket.socket:
    while True:
        try:
            return socket.create_connection((f"10.0.0.{(RANK + 1) % SIZE + 1}", PORT))
        except ConnectionRefusedError:
            time.sleep(0.01)


def main() -> None:
    listener = socket.create_server((f"10.0.0.{RANK + 1}", PORT))
    onwards, backwards = dial(), listener.accept()[0]

    def make(work: Work, variant: int) -> Routine:
        length = 4 * work.counts[0] * 2 * (SIZE - 1) // SIZE
        sent, received = bytes([1 + RANK]) * length, bytearray(length)

        def perform() -> None:
            sender = threading.Thread(target=onwards.sendall, args=[sent])
            sender.start()
            backwards.recv_into(received, length, socket.MSG_WAITALL)
            sender.join()

        def is_right() -> bool:
            perform()
            return received.count(1 + (RANK - 1) % SIZE) == length

        return Routine(perform, is_right)

    serve(make)


if __name__ == "__main__":
    main()
