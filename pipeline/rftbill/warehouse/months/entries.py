"""Reads entries from ClickHouse's copy of the close log."""

from rftbill.books.entries import Entry, Heading
from rftbill.kafka.formats.close_record import decode_entry
from rftbill.warehouse.client import Warehouse

_ENTRIES = "SELECT position, record FROM store_entries PREWHERE type IN {types:Array(String)}"


def stored_entries(warehouse: Warehouse, *kinds: type[Heading], org_id: str = "") -> list[Entry]:
    """In order. Of one organisation, or of all."""
    types = [kind.__struct_config__.tag for kind in kinds]
    sql = _ENTRIES + (" AND org_id = {org:String}" if org_id else "")
    records = {row["position"]: row["record"] for row in warehouse.query(sql, types=types, org=org_id)}
    return [decode_entry(records[position].encode()) for position in sorted(records)]
