"""The charge log, where a job's owner proposes charges, and the commands topic, where people ask for them."""

from msgspec import Struct

from rftbill.events import MAX_RECORD_BYTES, Refused
from rftbill.events._fields import is_id
from rftbill.ledger.charges import Charge, Command, Declined
from rftbill.logs.envelope import seal, unseal


class _Proposal(Struct, omit_defaults=True):
    charge: Charge | None = None
    declined: Declined | None = None


def encode_proposal(proposal: Charge | Declined) -> bytes:
    return seal(_Proposal(charge=proposal) if isinstance(proposal, Charge) else _Proposal(declined=proposal))


def decode_proposal(record: bytes) -> Charge | Declined:
    body: _Proposal = unseal(record, _Proposal)
    if (proposal := body.charge or body.declined) is None:
        raise Refused("body", "holds no charge")
    return proposal


def encode_command(command: Command) -> bytes:
    """Send it to the commands topic, keyed by its job."""
    return seal(command)


def decode_command(record: bytes) -> Command:
    if len(record) > MAX_RECORD_BYTES:
        raise Refused("record", "above the limit of 64 KiB")
    command: Command = unseal(record, Command)
    if not (is_id(command.job_id) and is_id(command.request_id) and command.at.tzinfo):
        raise Refused("body", "needs a job_id, a request_id and a time with an offset")
    return command
