"""PowerDNS on SQLite, taking dynamic updates and serving transfers to holders of a TSIG key."""

import sqlite3
from contextlib import closing

import dns.zone

from tests.lab.primary import Primary, zone_text
from tests.lab.programs import HOME, program

_ROOT = HOME / "debian" / "pdns-server"
GRANTS = {
    "ALLOW-DNSUPDATE-FROM": "0.0.0.0/0",
    "TSIG-ALLOW-DNSUPDATE": "default-key",
    "TSIG-ALLOW-AXFR": "default-key",
}


class PowerDns(Primary):
    """`settings` add to pdns.conf. `grants` are the kinds of zone metadata to set."""

    def __init__(self, *arguments, settings=None, grants=tuple(GRANTS), **more):
        self._settings, self._grants = settings or {}, grants
        super().__init__(*arguments, **more)

    def configure(self):
        command = [program("pdns_server"), f"--config-dir={self.directory}"]
        self._fill_database()
        settings = {
            "launch": "gsqlite3",
            "gsqlite3-database": self.directory / "zones.db",
            "gsqlite3-pragma-synchronous": 0,
            "module-dir": next(_ROOT.glob("usr/lib/*/pdns")),
            "socket-dir": ".",  # A test's directory may be too long for a socket's path.
            "local-address": self.address,
            "local-port": self.port,
            "security-poll-suffix": "",
            "disable-syslog": "yes",
            "distributor-threads": 1,
            "dnsupdate": "yes",
            "allow-dnsupdate-from": "",
            "allow-axfr-ips": "",
        } | self._settings
        lines = [f"{name}={value}\n" for name, value in settings.items()]
        (self.directory / "pdns.conf").write_text("".join(lines))
        return command

    def _fill_database(self):
        schema = _ROOT / "usr/share/pdns-backend-sqlite3/schema/schema.sqlite3.sql"
        with closing(sqlite3.connect(self.directory / "zones.db")) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA journal_mode = WAL")
            database.executescript(schema.read_text())
            database.execute(
                "INSERT INTO tsigkeys (name, algorithm, secret) VALUES (?, ?, ?)",
                ("default-key", "hmac-sha256", self.secret),
            )
            for number, (zone, records) in enumerate(self.zones.items(), 1):
                database.execute(
                    "INSERT INTO domains (id, name, type) VALUES (?, ?, 'NATIVE')",
                    (number, zone.rstrip(".")),
                )
                database.executemany(
                    "INSERT INTO domainmetadata (domain_id, kind, content) VALUES (?, ?, ?)",
                    [(number, kind, GRANTS[kind]) for kind in self._grants],
                )
                database.executemany(
                    "INSERT INTO records (domain_id, name, type, ttl, prio, content)"
                    " VALUES (?, ?, ?, ?, ?, ?)",
                    [(number, *row) for row in _rows(zone, records)],
                )
            database.commit()


def _rows(zone, records):
    parsed = dns.zone.from_text(zone_text(records), zone, relativize=False)
    for name, ttl, rdata in parsed.iterate_rdatas():
        kind, priority, content = rdata.rdtype.name, "0", rdata.to_text()
        if kind in ("MX", "SRV"):
            priority, content = content.split(" ", 1)
        yield name.to_text().lower()[:-1], kind, ttl, int(priority), content.removesuffix(".")
    # Empty non-terminals, as `pdnsutil rectify-zone` adds them.
    empty = {name.split(depth)[1] for name in parsed for depth in range(1, len(name))}
    for name in empty.difference(parsed):
        if name.is_subdomain(parsed.origin):
            yield name.to_text().lower()[:-1], None, None, None, None
