"""Customers' keys to the API, and keys with a role, which open the gateway.

A key is `rft1_ID_SECRET`: its format's version, a public id, and 256 random bits. One with a role or a
project is `rft2_ID_SECRET`, so that the API of an earlier release, which knows of neither, refuses it.
"""

import re
import secrets
from datetime import UTC, datetime
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from rftbill.errors import Invalid, Unknown
from rftbill.ids import is_id
from rftbill.warehouse.client import Warehouse

ROLES = ("service", "support", "finance")

_KEY = re.compile(r"rft[12]_([0-9a-f]{12})_[0-9a-f]{64}")
_KEY_ID = re.compile(r"[0-9a-f]{12}")
_MAX_NAME = 200


class ApiKey(Struct, frozen=True):
    key_hash: str
    key_id: str
    org_id: str
    name: str
    created_at: datetime
    revoked_at: datetime | None = None
    role: str = ""  # one of ROLES, and then it has no organisation
    project_id: str = ""  # the only project that it sees

    @property
    def holder(self) -> str:
        return f"{self.org_id}, {self.project_id}" if self.project_id else self.org_id or self.name


def _select(warehouse: Warehouse, clause: str, value: str) -> list[ApiKey]:
    sql = f"SELECT {', '.join(ApiKey.__struct_fields__)} FROM store_api_keys FINAL {clause}"
    found = (ApiKey(**row) for row in warehouse.query(sql, value=value))
    return sorted(found, key=lambda key: (key.org_id, key.created_at, key.key_id))


def hashed(key: str) -> str:
    # A fast hash is enough: unlike a password, 256 random bits cannot be guessed.
    return sha256(key.encode()).hexdigest()


def create(warehouse: Warehouse, org_id: str, name: str = "", project_id: str = "") -> tuple[str, ApiKey]:
    """Returns a customer's key and its row. Only the key's hash is stored, so it cannot be shown again."""
    for what, text in (("organisation", org_id), ("project", project_id or org_id)):
        if not is_id(text):
            raise Invalid(
                f"{text!r} is no {what} id:"
                " 1 to 200 of A-Z a-z 0-9 _ . : / -, starting with a letter or digit"
            )
    return _create(warehouse, org_id, name, "", project_id)


def create_with_role(warehouse: Warehouse, name: str, role: str) -> tuple[str, ApiKey]:
    """As `create`, for the gateway. Keys of one name count as one person, so a key can be rotated."""
    assert role in ROLES
    if not name.strip():
        raise Invalid("a key with a role needs a name, which is recorded as the actor of what it does")
    return _create(warehouse, "", name.strip(), role, "")


def _create(warehouse: Warehouse, org_id: str, name: str, role: str, project_id: str) -> tuple[str, ApiKey]:
    if len(name) > _MAX_NAME or not name.isprintable():
        raise Invalid(f"a key's name must be at most {_MAX_NAME} printable characters")
    key_id = secrets.token_hex(6)
    key = f"rft{2 if role or project_id else 1}_{key_id}_{secrets.token_hex(32)}"
    stored = ApiKey(hashed(key), key_id, org_id, name, datetime.now(UTC), None, role, project_id)
    warehouse.insert("store_api_keys", [stored])
    return key, stored


def revoke(warehouse: Warehouse, id_or_key: str) -> ApiKey:
    """Safe to repeat. A leaked key can be given whole."""
    text = id_or_key.strip().lower()
    key_id = whole[1] if (whole := _KEY.fullmatch(text)) else text
    if not _KEY_ID.fullmatch(key_id):
        # It may be most of a key, so it is not shown.
        raise Invalid("give a whole key, or its id: 12 hexadecimal digits, as in `rftbill keys list`")
    if not (found := _select(warehouse, "WHERE key_id = {value:String}", key_id)):
        raise Unknown(f"there is no key {key_id}: see `rftbill keys list`")
    stored = found[0]
    if stored.revoked_at is None:
        stored = replace(stored, revoked_at=datetime.now(UTC))
        warehouse.insert("store_api_keys", [stored])  # replaces the row with the same hash
    return stored


def revoke_named(warehouse: Warehouse, org_id: str, name: str, *, keep_newest: bool = False) -> bool:
    """Returns whether any key was revoked. Those who replace a key at once agree on which is the newest."""
    live = [key for key in keys_of(warehouse, org_id) if key.name == name and not key.revoked_at]
    ended = live[:-1] if keep_newest else live
    warehouse.insert("store_api_keys", [replace(key, revoked_at=datetime.now(UTC)) for key in ended])
    return bool(ended)


def keys_of(warehouse: Warehouse, org_id: str = "") -> list[ApiKey]:
    """Of one organisation, or of all."""
    return _select(warehouse, "WHERE {value:String} IN ('', org_id)", org_id)


def keys_of_staff(warehouse: Warehouse) -> list[ApiKey]:
    """The live keys that have a role."""
    return _select(warehouse, "WHERE role != {value:String} AND NOT revoked", "")


def live_key(warehouse: Warehouse, key: str) -> ApiKey | None:
    """None if the key is wrong or revoked. Never cached, so that a revocation takes effect at once."""
    found = _KEY.fullmatch(key) and _select(warehouse, "PREWHERE key_hash = {value:String}", hashed(key))
    return found[0] if found and found[0].revoked_at is None else None
