"""A TCP relay on loopback that can be made slow."""

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Self

from rig.ports import LOOPBACK, free_port


class Relay:
    """Within `async with`, connections to `port` lead to the port `target`."""

    def __init__(self, target: int) -> None:
        self.port = free_port()
        self._target = target
        self._delay = 0.0
        self._connections: set[asyncio.Task[None]] = set()

    @contextmanager
    def slowed(self, delay: float) -> Iterator[None]:
        """Within the block, bytes and a close take from `delay` seconds to twice that, in each direction."""
        self._delay = delay
        yield
        self._delay = 0

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, LOOPBACK, self.port)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._relay(reader, writer))
        self._connections.add(task)
        task.add_done_callback(self._connections.remove)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            target_reader, target_writer = await asyncio.open_connection(LOOPBACK, self._target)
            await asyncio.gather(self._copy(reader, target_writer), self._copy(target_reader, writer))

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            while chunk := await reader.read(1 << 20):
                await asyncio.sleep(self._delay)
                writer.write(chunk)
                await writer.drain()
            await asyncio.sleep(self._delay)
