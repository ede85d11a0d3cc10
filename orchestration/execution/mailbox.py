"""The actor through which running stages reach the driver."""

import asyncio

from retentia.orchestration.execution.messages import Delivery


class Mailbox:
    def __init__(self) -> None:
        self._waiting: list[Delivery] = []
        self._arrived = asyncio.Event()

    async def post(self, deliveries: list[Delivery]) -> None:
        self._waiting += deliveries
        self._arrived.set()

    async def take(self) -> list[Delivery]:
        """Everything posted so far, as soon as there is something."""
        await self._arrived.wait()
        self._arrived.clear()
        taken, self._waiting = self._waiting, []
        return taken
