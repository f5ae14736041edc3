"""Recovers copies of a crashed data directory, and compares what each server made of it."""

import re
import struct
from dataclasses import dataclass, field

from pgservo.server.cluster import Cluster

CACHE = "pgservo.recovery_block_cache"
DEPTH = "pgservo.recovery_pipeline_depth"
# Replay leaves the same bytes in these, whoever does it.
STORES = ("base", "global", "pg_tblspc", "pg_xact", "pg_multixact", "pg_twophase")
OWN_FILES = ("pg_control", "pg_internal.init")
PAGE = 8192


@dataclass
class Recovered:
    last_record: str
    end_of_wal: str
    files: dict = field(repr=False)
    log: str


def recover(prefix, crashed, settings=None):
    """Crash recovery of a copy. Nothing connects, since a query would set hint bits."""
    alone = {"max_logical_replication_workers": 0, "shared_preload_libraries": ""}
    with Cluster.create(prefix, alone | (settings or {}), copy_of=crashed.data) as copy:
        copy.stop()
        log = copy.log()
        files = {
            str(path.relative_to(copy.data)): path.read_bytes()
            for store in STORES
            for path in (copy.data / store).rglob("*")
            if path.is_file() and path.name not in OWN_FILES
        }
    # The one warning to expect is about a tablespace inside the data directory.
    assert not re.search("WARNING(?!.* found in pg_tblspc)", log), log
    # The first checkpoint is the one that ends recovery.
    ends = [re.search(rf"{words}(\w+/\w+)", log)[1] for words in ("redo done at ", "redo lsn=")]
    return Recovered(*ends, files, log)


def _in_use(page):
    """A page, less the bytes of a heap page that no row occupies.

    An assertion build overwrites freed line pointers, which also changes the checksum.
    """
    lower, _, special = struct.unpack_from("HHH", page, 12)
    if special != PAGE or lower <= 24:
        return page
    pointers = struct.iter_unpack("I", page[24:lower])
    rows = [page[pointer & 0x7FFF :][: pointer >> 17] for (pointer,) in pointers]
    return page[:8], page[10:lower], rows


def _free_space(fork):
    """The leaves of a free space map, less their headers and their next-slot hints.

    Replaying a truncation changes the rest without dirtying it. Whether that reaches the disk
    depends on what is evicted when, and so differs between two pool sizes on stock too.
    """
    return [fork[at + 28 : at + PAGE] for at in range(2 * PAGE, len(fork), PAGE)]


def _same_file(name, ours, stock):
    if ours == stock:
        return True
    if not (ours and stock and len(ours) == len(stock)):
        return False
    if name.endswith("_fsm"):
        return _free_space(ours) == _free_space(stock)
    if not re.search(r"(/\d+|global)/\d+$", name):
        return False
    return all(
        _in_use(ours[at : at + PAGE]) == _in_use(stock[at : at + PAGE])
        for at in range(0, len(ours), PAGE)
    )


def assert_same(ours, stock):
    assert (ours.last_record, ours.end_of_wal) == (stock.last_record, stock.end_of_wal)
    names = sorted(ours.files.keys() | stock.files.keys())
    assert len(names) > 500
    different = [n for n in names if not _same_file(n, ours.files.get(n), stock.files.get(n))]
    assert not different, different
