"""The stores that workers share: SQLite on one machine (`sqlite.py`), and Redis on several (`redis.py`).

Each holds a few tables of keys and values, whose entries expire once they go unused. `store.py` has their interface.
The ledger, `prefixes.py` and `recordings.py` use the same connections for tables of other kinds.
"""

from typing import NamedTuple

from trimline.storage.sqlite import SqliteBackend
from trimline.storage.store import IDLE_EXPIRY, StoreBackend, file_beside, locate


class StoredTable(NamedTuple):
    name: str  # in SQLite, of the table and of its file
    redis_prefix: str
    idle_seconds: float


SUMMARIES = StoredTable("summaries", "trimline:summary:", IDLE_EXPIRY)
HINTS = StoredTable("hints", "trimline:hint:1:", IDLE_EXPIRY)
OWNERS = StoredTable("owners", "trimline:owner:1:", 35 * 24 * 3600)  # Providers keep a response for 30 days.


def open_backend(store: str | None, table: StoredTable) -> StoreBackend:
    """Return the table in the store that the setting `store` names."""
    place = locate(store)
    if isinstance(place, str):
        from trimline.storage.redis import RedisBackend  # It is slow to import, and few users need it.

        return RedisBackend(place, table.idle_seconds, table.redis_prefix)
    path = place if table is SUMMARIES else file_beside(place, table.name)
    return SqliteBackend(path, table.idle_seconds, table.name)
