"""Agents that get a whole fetch at a time, and never skip one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

import faust
from faust.types import Message


class Agent(faust.Agent):
    logger = logging.getLogger("faust")

    async def _execute_actor(self, coro: Any, aref: Any) -> None:
        """An error ends the worker. Faust would restart the agent, and skip the records that it had."""
        try:
            await coro
        except (Exception, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            await self.app.crash(error)


class Feed(faust.Channel[Any]):
    """Hands an agent the values of an iterator. Faust's own channels queue, and empty at a rebalance."""

    source: AsyncIterator[Any]

    def clone(self, **_: Any) -> "Feed":
        return self

    async def __anext__(self) -> Any:
        return await anext(self.source)


class WholeFetches(faust.Schema[Any, Any]):
    def loads_key(self, *_: Any, **__: Any) -> Any:
        return None

    def loads_value(self, app: Any, message: Message, **_: Any) -> Any:
        return message.value
