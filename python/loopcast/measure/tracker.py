"""TVM's RPC tracker, asked so that nothing waits for a machine that has gone."""

import re
import select
import socket
import struct
from typing import Any, NamedTuple

from tvm import rpc
from tvm.rpc import base

from loopcast.base.errors import InputError, ToolchainError, gist, unknown_name

_ANSWER_SECONDS = 10.0


class Tracker(NamedTuple):
    """A tracker, and the key of the servers that are wanted from it."""

    host: str
    port: int
    key: str

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def _send(self, *message: Any) -> socket.socket:
        """TVM's own client retries for a minute, and then waits for answers for ever."""
        connection = socket.create_connection((self.host, self.port), _ANSWER_SECONDS)
        greeting = struct.pack("<i", base.RPC_TRACKER_MAGIC)
        connection.sendall(greeting)
        if base.recvall(connection, len(greeting)) != greeting:
            raise OSError("something else listens there")
        base.sendjson(connection, message)
        return connection

    def servers(self) -> int:
        """How many have the key, busy ones included. Raises if none has."""
        try:
            with self._send(base.TrackerCode.SUMMARY) as connection:
                summary = base.recvjson(connection)[1]
        except (OSError, ValueError) as error:
            raise ToolchainError(
                f"No RPC tracker answers at {self} ({gist(error)}). "
                "Check --rpc, or start one with: python -m tvm.exec.rpc_tracker"
            ) from error
        keys = [server["key"].removeprefix("server:") for server in summary["server_info"]]
        if keys and self.key not in [*keys, *summary["queue_info"]]:
            raise unknown_name("RPC key", self.key, sorted(set(keys)))
        if self.key not in keys:
            raise ToolchainError(
                f"The tracker at {self} has no server left with the key '{self.key}'. Start one "
                f"with: python -m tvm.exec.rpc_server --tracker {self} --key {self.key}"
            )
        return keys.count(self.key)

    def request(self) -> rpc.RPCSession:
        """A session on the next server to be free."""
        with self._send(base.TrackerCode.REQUEST, self.key, "", 1) as connection:
            while not select.select([connection], [], [], 1)[0]:
                self.servers()
            return rpc.connect(*base.recvjson(connection)[1])


def parse_tracker(address: str | None, key: str | None) -> Tracker | None:
    if not address and not key:
        return None
    match = re.fullmatch(r"\s*\[?([^\s/]+?)\]?:([0-9]{1,5})\s*", address or "")
    if not match or not 0 < int(match[2]) < 2**16 or not key:
        raise InputError("Name the tracker and its servers together: --rpc HOST:PORT --rpc-key KEY")
    return Tracker(match[1], int(match[2]), key)
