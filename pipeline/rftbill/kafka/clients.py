"""Started aiokafka clients, with the same security settings and the same one-line errors for all."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    GroupAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    TopicAuthorizationFailedError,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from rftbill.errors import RftbillError, Unreachable
from rftbill.kafka.admin import Admin
from rftbill.kafka.oauth import NoToken, tokens
from rftbill.kafka.patches.failover import stop, with_failover
from rftbill.kafka.patches.prefetch import BoundedConsumer
from rftbill.kafka.topics import Topics
from rftbill.settings import Settings

_CLOSE_SECONDS = 5
_FORBIDDEN = (ClusterAuthorizationFailedError, GroupAuthorizationFailedError, TopicAuthorizationFailedError)


def connection_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments that every aiokafka client takes."""
    protocol = settings.kafka_security.upper()
    options: dict[str, Any] = {
        "bootstrap_servers": [server.strip() for server in settings.kafka.split(",")],
        "security_protocol": protocol,
    }
    if protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if protocol.startswith("SASL") and settings.kafka_sasl_mechanism.upper() == "OAUTHBEARER":
        options["sasl_mechanism"], options["sasl_oauth_token_provider"] = "OAUTHBEARER", tokens(settings)
    elif protocol.startswith("SASL"):
        if not (settings.kafka_username and settings.kafka_password):
            raise RftbillError(f"{protocol} needs RFTBILL_KAFKA_USERNAME and RFTBILL_KAFKA_PASSWORD")
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism.upper()
        options["sasl_plain_username"] = settings.kafka_username
        options["sasl_plain_password"] = settings.kafka_password
    return options


def _tls(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca or None)
        if settings.kafka_cert:
            context.load_cert_chain(settings.kafka_cert)
    except OSError as error:
        raise RftbillError(f"cannot load RFTBILL_KAFKA_CA or RFTBILL_KAFKA_CERT: {error}") from None
    return context


def unreachable(settings: Settings, error: BaseException) -> Unreachable:
    return Unreachable(
        f"cannot reach Kafka at {settings.kafka} ({type(error).__name__}):"
        " check RFTBILL_KAFKA and RFTBILL_KAFKA_SECURITY"
    )


async def _refusal(settings: Settings) -> str:
    """Why a running broker refuses us, or "". aiokafka only logs the reason, so this connects again."""
    options = connection_options(settings)
    for host, port, _ in collect_hosts(options.pop("bootstrap_servers")):
        try:
            connection = await create_conn(host, port, request_timeout_ms=5000, **options)
        except NoToken as error:
            cause = f"needs a token, and RFTBILL_KAFKA_OAUTH_URL gave none ({error})"
            if not error.refused:
                raise Unreachable(f"Kafka at {settings.kafka} {cause}") from None
            return cause
        except SaslAuthenticationFailed:
            return "refused the user or password: check RFTBILL_KAFKA_USERNAME and RFTBILL_KAFKA_PASSWORD"
        except UnsupportedSaslMechanismError:
            return f"does not offer {options['sasl_mechanism']}: check RFTBILL_KAFKA_SASL_MECHANISM"
        except ssl.SSLCertVerificationError as error:
            return f"has a certificate that is not trusted ({error.verify_message}): check RFTBILL_KAFKA_CA"
        except (OSError, KafkaError):
            continue
        try:
            brokers = (await connection.send(MetadataRequest([]))).brokers
        except (KafkaError, asyncio.TimeoutError):
            brokers = []
        finally:
            connection.close()
        # aiokafka overlooks the refusal of a token. The broker then names no broker, and hangs up.
        if not brokers and "sasl_oauth_token_provider" in options:
            return "refused the token: check the RFTBILL_KAFKA_OAUTH_* settings"
        break
    return ""


@asynccontextmanager
async def _started(settings: Settings, client: Any) -> AsyncIterator[Any]:
    try:
        try:
            await with_failover(client).start()
        except KafkaConnectionError:
            if settings.kafka_security.upper() != "PLAINTEXT" and (refusal := await _refusal(settings)):
                raise RftbillError(f"Kafka at {settings.kafka} {refusal}") from None
            raise
        yield client
    except _FORBIDDEN as error:
        raise RftbillError(f"Kafka at {settings.kafka} forbids this ({error}): check its ACLs") from error
    except (KafkaError, TimeoutError, asyncio.TimeoutError) as error:
        raise unreachable(settings, error) from error
    finally:
        # Stopping a producer would wait for ever on a dead broker. Giving up loses nothing, since callers
        # await what they send.
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(
                client.close() if isinstance(client, Admin) else stop(client), _CLOSE_SECONDS
            )


def producer(settings: Settings, **options: Any) -> AbstractAsyncContextManager[AIOKafkaProducer]:
    """An idempotent producer: a retry neither repeats nor reorders records."""
    # aiokafka's lz4 is fixed at its slowest level, and takes seven times as long as zstd for less gain.
    defaults = {"enable_idempotence": True, "compression_type": "zstd", "max_batch_size": 256 * 1024}
    return _started(settings, AIOKafkaProducer(**connection_options(settings), **defaults | options))


@asynccontextmanager
async def event_producer(settings: Settings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """One that gives up in an outage, where an idempotent one would not. The ledger takes repeats."""
    options |= {"enable_idempotence": False, "acks": "all", "request_timeout_ms": 10_000}
    started = None
    try:
        async with producer(settings, **options) as started:
            yield started
    finally:
        if started:
            await started.client.close()  # a producer that could not flush leaves its sockets open


def consumer(settings: Settings, **options: Any) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
    """A consumer of committed records, in no group: `assign` it partitions and `seek`."""
    defaults = {"isolation_level": "read_committed", "enable_auto_commit": False, "auto_offset_reset": "none"}
    options = connection_options(settings) | defaults | options
    # Only workers write the changelog, and a row that was passed over would be a job's facts lost.
    return _started(settings, BoundedConsumer(trusted=Topics(settings.topic_prefix).changelog, **options))


def admin(settings: Settings) -> AbstractAsyncContextManager[Admin]:
    return _started(settings, Admin(**connection_options(settings)))
