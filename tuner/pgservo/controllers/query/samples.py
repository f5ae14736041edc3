"""The server's samples of live statements, as queries that can be replayed."""

from collections import Counter
from dataclasses import replace

from pgservo.pg import live
from pgservo.pg.connection import Connection
from pgservo.readers.statement import examine, prepared
from pgservo.records.workload import Query, Sample, Workload

# The server's slowest sample stands for about one call in a hundred.
_TYPICAL_CALLS = 100


def sampled_queries(conn: Connection) -> dict[int, Query]:
    """Each is named by its id, and has the samples of its commonest role and search_path.

    There are samples only while a daemon runs here with `--replay`.
    """
    samples = live.samples(conn)
    queries: dict[int, Query] = {}
    for (queryid, role, path), _ in Counter(sample[:3] for sample in samples).most_common():
        if queryid in queries:
            continue
        own = [sample for *key, sample in samples if key == [queryid, role, path]]
        typical = [sample for sample in own if not sample.heavy]
        kept: dict[object, Sample] = {}
        for sample in own:
            sql = sample.sql or ""
            if examine(sql).kind == "PrepareStmt":
                sql, _ = prepared(sql)
            heavy = sample.heavy and bool(typical)
            key = (sql, sample.values)
            calls = 1 if heavy else _TYPICAL_CALLS // max(len(typical), 1)
            same = kept.get(key) or replace(sample, sql=sql, heavy=heavy, calls=0)
            kept[key] = replace(same, calls=same.calls + calls)
        cases = tuple(kept.values())
        queries[queryid] = Query(
            str(queryid),
            cases[0].sql or "",
            "a live sample",
            len(cases[0].values),
            cases,
            role=role,
            search_path=path,
        )
    return queries


def sampled_workload(conn: Connection) -> Workload:
    return Workload(tuple(sampled_queries(conn).values()))
