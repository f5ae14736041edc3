"""Recovers copies of a crashed data directory, and compares what each server made of it."""

import hashlib
import re
from dataclasses import dataclass

from pgservo.server.cluster import Cluster

CACHE = "pgservo.recovery_block_cache"
DEPTH = "pgservo.recovery_pipeline_depth"
# Replay leaves the same bytes in these, whoever does it.
STORES = ("base", "global", "pg_tblspc", "pg_xact", "pg_multixact", "pg_twophase")
OWN_FILES = ("pg_control", "pg_internal.init")


@dataclass
class Recovered:
    last_record: str
    end_of_wal: str
    files: dict
    log: str


def recover(prefix, crashed, settings=None):
    """Crash recovery of a copy. Nothing connects, since a query would set hint bits."""
    alone = {"max_logical_replication_workers": 0, "shared_preload_libraries": ""}
    with Cluster.create(prefix, alone | (settings or {}), copy_of=crashed.data) as copy:
        copy.stop()
        log = copy.log()
        files = {
            str(path.relative_to(copy.data)): hashlib.sha1(path.read_bytes()).hexdigest()
            for store in STORES
            for path in (copy.data / store).rglob("*")
            if path.is_file() and path.name not in OWN_FILES
        }
    # The one warning to expect is about a tablespace inside the data directory.
    assert not re.search("WARNING(?!.* found in pg_tblspc)", log), log
    # The first checkpoint is the one that ends recovery.
    ends = [re.search(rf"{words}(\w+/\w+)", log)[1] for words in ("redo done at ", "redo lsn=")]
    return Recovered(*ends, files, log)


def assert_same(ours, stock):
    assert (ours.last_record, ours.end_of_wal) == (stock.last_record, stock.end_of_wal)
    assert len(stock.files) > 500
    assert {name for name, _ in ours.files.items() ^ stock.files.items()} == set()
