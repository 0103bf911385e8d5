"""The contract suite on the example: `pytest contract.py`, with both packages installed."""

import json
import sqlite3
from contextlib import closing

from protodns_contract import ZONE, Backend
from protodns_contract.test_provider import *  # noqa: F403
from protodns_sqlite import TABLE


class SqliteBackend(Backend):
    def start(self):
        self.path = self.directory / "dns.db"
        self._query(TABLE)

    def config(self):
        return {"type": "sqlite", "zones": [ZONE], "database": str(self.path)}

    def plant(self, record):
        row = ZONE, record.name, record.type, record.ttl, json.dumps(record.values)
        self._query("REPLACE INTO sets VALUES (?, ?, ?, ?, ?)", *row)

    def answer(self, name, record_type):
        rows = self._query("SELECT data FROM sets WHERE name = ? AND type = ?", name, record_type)
        return json.loads(rows[0][0]) if rows else []

    def _query(self, statement, *values):
        with closing(sqlite3.connect(self.path)) as db, db:
            return db.execute(statement, values).fetchall()


BACKENDS = [SqliteBackend]
