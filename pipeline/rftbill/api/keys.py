"""Customers' keys. A key is `rft1_ID_SECRET`: its format's version, a public id, and 256 random bits."""

import re
import secrets
from datetime import UTC, datetime
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from rftbill.errors import RftbillError
from rftbill.ids import is_id
from rftbill.warehouse.client import Warehouse

_KEY = re.compile(r"rft1_([0-9a-f]{12})_[0-9a-f]{64}")
_KEY_ID = re.compile(r"[0-9a-f]{12}")
_MAX_NAME = 200
_SELECT = "SELECT key_hash, key_id, org_id, name, created_at, revoked_at FROM store_api_keys FINAL"


class Key(Struct, frozen=True):
    key_hash: str
    key_id: str
    org_id: str
    name: str
    created_at: datetime
    revoked_at: datetime | None = None


def _hash(key: str) -> str:
    # A slow hash protects guessable passwords. Nobody can guess these.
    return sha256(key.encode()).hexdigest()


def create(warehouse: Warehouse, org_id: str, name: str = "") -> tuple[str, Key]:
    """The key, which cannot be had again, and what is stored of it."""
    if not is_id(org_id):
        raise RftbillError(
            f"{org_id!r} is no organisation id:"
            " 1 to 200 of A-Z a-z 0-9 _ . : / -, starting with a letter or digit"
        )
    if len(name) > _MAX_NAME or not name.isprintable():
        raise RftbillError(f"a key's name must be at most {_MAX_NAME} printable characters")
    key_id = secrets.token_hex(6)
    key = f"rft1_{key_id}_{secrets.token_hex(32)}"
    stored = Key(_hash(key), key_id, org_id, name, datetime.now(UTC))
    warehouse.insert("store_api_keys", [stored])
    return key, stored


def listed(warehouse: Warehouse, org_id: str = "") -> list[Key]:
    rows = warehouse.query(
        _SELECT + " WHERE {org:String} IN ('', org_id) ORDER BY org_id, created_at", org=org_id
    )
    return [Key(**row) for row in rows]


def revoke(warehouse: Warehouse, id_or_key: str) -> Key:
    """Safe to repeat. A leaked key can be given whole."""
    text = id_or_key.strip().lower()
    key_id = whole[1] if (whole := _KEY.fullmatch(text)) else text
    if not _KEY_ID.fullmatch(key_id):
        # It may be most of a key, so it is not shown.
        raise RftbillError("give a whole key, or its id: 12 hexadecimal digits, as in `rftbill keys list`")
    if not (rows := warehouse.query(_SELECT + " WHERE key_id = {id:String}", id=key_id)):
        raise RftbillError(f"there is no key {key_id}: see `rftbill keys list`")
    stored = Key(**rows[0])
    if stored.revoked_at is None:
        stored = replace(stored, revoked_at=datetime.now(UTC))
        warehouse.insert("store_api_keys", [stored])
    return stored


def owner(warehouse: Warehouse, key: str) -> str | None:
    """The organisation of a live key. Never cached, so that a revocation takes effect at once."""
    if not _KEY.fullmatch(key):
        return None
    rows = warehouse.query(_SELECT + " WHERE key_hash = {hash:String}", hash=_hash(key))
    return rows[0]["org_id"] if rows and rows[0]["revoked_at"] is None else None
