"""Appends new notifications to their log, while this worker owns partition 0.

It keeps nothing that a successor needs, and neither the agents nor the flush ever wait for it.
"""

import asyncio
import logging
import time

from aiokafka import AIOKafkaConsumer

from rftbill.errors import RftbillError
from rftbill.kafka.formats.notification import encode_notification
from rftbill.kafka.reading import reader
from rftbill.stream.worker import Worker
from rftbill.warehouse.client import Warehouse
from rftbill.warehouse.customers import notifications
from rftbill.warehouse.customers.notifications import Fingerprint

_EVERY_SECONDS = 1
_REST_FACTOR = 4  # times a step's length, so that most of the time is left to billing
_DATES_REST_FACTOR = 10  # that step reads every invoice
_log = logging.getLogger(__name__)


async def notify_for_ever(worker: Worker) -> None:
    notifier, failure = _Notifier(worker), ""
    while True:
        began_at = time.monotonic()
        try:
            if worker.owns(0):
                async with reader(worker.settings) as consumer:
                    await notifier.copy(consumer)  # of a pass that ended between appending and copying
                    while worker.owns(0):
                        more, failure = await notifier.make_pass(consumer), ""
                        await _rest(began_at, more)
                        began_at = time.monotonic()
        except Exception as error:  # whatever it is, charges must go on
            if repr(error) != failure:
                expected = isinstance(error, RftbillError)
                _log.warning("Notifications are delayed: %s", error, exc_info=not expected)
            failure = repr(error)
        await _rest(began_at, more=False)


async def _rest(began_at: float, more: bool) -> None:
    seconds = min((time.monotonic() - began_at) * _REST_FACTOR, 5 * _EVERY_SECONDS)
    await asyncio.sleep(seconds if more else max(seconds, _EVERY_SECONDS))


class _Notifier:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        # Its own connection, and no retries: a failure here must not mark the worker as unwell.
        self._warehouse = Warehouse(worker.settings, "worker", timeout_seconds=60)
        self._position = 0  # the feed's last
        self._logged: Fingerprint | None = None  # when there was last nothing to log
        self._dated: Fingerprint | None = None  # and when dates were last looked at
        self._dates_at = 0.0

    async def copy(self, consumer: AIOKafkaConsumer) -> None:
        """Brings the feed up to the log's end."""
        settings, epoch = self._worker.settings, self._worker.cluster.epoch
        self._position = await notifications.copy_log(settings, consumer, self._warehouse, epoch)

    async def make_pass(self, consumer: AIOKafkaConsumer) -> bool:
        """Returns whether there may be more to do."""
        worker, warehouse = self._worker, self._warehouse
        seen = await asyncio.to_thread(notifications.fingerprint, warehouse)
        if seen != self._dated and time.monotonic() >= self._dates_at:
            await asyncio.to_thread(self._notice_dates, seen)
        if seen == self._logged:
            return False
        if not (found := await asyncio.to_thread(notifications.unlogged, warehouse)):
            self._logged = seen
            return False
        topic, before = worker.topics.notifications, self._position
        await worker.produce(topic, 0, [(None, encode_notification(one), ()) for one in found])
        await self.copy(consumer)
        if self._position == before:
            raise RftbillError(f"{topic} has lost records: see `rftbill restore kafka --help`")
        return True

    def _notice_dates(self, seen: Fingerprint) -> None:
        began_at = time.monotonic()
        if notifications.has_recovered(self._warehouse, self._worker.cluster.partitions):
            if seen.invoices != (self._dated.invoices if self._dated else None):
                notifications.notice_dates(self._warehouse)
            self._dated = seen
        else:
            self._logged = self._dated = None
        self._dates_at = time.monotonic() + min((time.monotonic() - began_at) * _DATES_REST_FACTOR, 30)
