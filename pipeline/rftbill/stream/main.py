"""A worker process, from start to exit."""

import asyncio
import gc
import logging
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress
from typing import Any, NoReturn

from aiokafka.errors import KafkaError

from rftbill import logging_setup
from rftbill.errors import RftbillError
from rftbill.kafka import clients
from rftbill.kafka.gauge import gauge
from rftbill.kafka.layout import require_layout
from rftbill.settings import Settings
from rftbill.stream.app import build_app
from rftbill.stream.balances import keep_balances_for_ever
from rftbill.stream.flush import flush_for_ever, make_rows_for_ever
from rftbill.stream.health import Health
from rftbill.stream.notifying import notify_for_ever
from rftbill.stream.ownership import take_over_for_ever
from rftbill.stream.pauses import publish_pauses_for_ever
from rftbill.stream.presuming import presume_for_ever
from rftbill.stream.watch import read_books_for_ever, watch_for_ever
from rftbill.stream.worker import Worker
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.clusters import require_pair
from rftbill.warehouse.schema import require_current

_DRAIN_SECONDS = 8
_log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """A server that cannot be reached at the start is an error; one that goes away later is waited for."""
    asyncio.run(_run(settings))


async def _run(settings: Settings) -> None:
    async with AsyncExitStack() as stack:
        kafka = await stack.enter_async_context(gauge(settings))
        warnings = await require_layout(settings, kafka.cluster)
        warehouse = Warehouse(settings, "worker", timeout_seconds=60)
        require_current(warehouse)
        require_pair(warehouse, kafka.cluster)
        producer = await stack.enter_async_context(clients.producer(settings))
        logging_setup.configure(settings)
        for warning in warnings:
            _log.warning("%s", warning)
        health, worker = Health(settings), Worker(settings, kafka, producer, warehouse)
        try:
            await _serve(worker, health)
        except RftbillError as error:
            _log.error("Stopping: %s", error)
            await _exit(worker, 1)
        except BaseException:  # a stray cancellation too, or Faust's thread would keep the partitions
            _log.exception("Stopping on an unexpected error")
            await _exit(worker, 1)
        await _exit(worker, 0)


async def _serve(worker: Worker, health: Health) -> None:
    await worker.read_new_books()
    app, stop = build_app(worker), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        await app.start()
    except KafkaError as error:
        raise clients.unreachable(worker.settings, error) from None
    # Collect garbage seldom: jobs hold no reference cycles, and each collection walks through all of them.
    gc.freeze()
    gc.set_threshold(200_000, 50, 1000)
    # A flush's thread waits this long for the GIL after every read and write, while rows are being made.
    sys.setswitchinterval(0.0005)

    flushing = asyncio.create_task(flush_for_ever(worker))
    others = [
        worker.member.read_for_ever(),
        take_over_for_ever(worker),
        make_rows_for_ever(worker),
        read_books_for_ever(worker),
        watch_for_ever(worker, health),
        keep_balances_for_ever(worker),
        publish_pauses_for_ever(worker),
        presume_for_ever(worker),
        notify_for_ever(worker),
        stop.wait(),
    ]
    tasks: list[asyncio.Future[Any]] = [flushing, worker.failure, *map(asyncio.ensure_future, others)]
    for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
        task.result()

    _log.info("Draining")
    worker.stopping = True
    worker.flush_now.set()
    try:
        await asyncio.wait_for(flushing, _DRAIN_SECONDS)
    except TimeoutError:
        _log.warning("Stopping without a last flush; the next owner reads those records again")


async def _exit(worker: Worker, status: int) -> NoReturn:
    with suppress(Exception, asyncio.CancelledError):
        await worker.member.leave()
    logging.shutdown()
    # Faust's own stop can wait for ever on a broker that is gone, and nothing is left to save.
    os._exit(status)
