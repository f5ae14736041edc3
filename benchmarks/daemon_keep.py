"""How long `pgservo run --mode auto` takes to keep a rule for a 0.3 s query that stalls."""

import time
from statistics import median

import psycopg

from benchmarks.daemon_rig import daemon, server
from benchmarks.harness import print_table, timed

SECONDS_A_CALL = 0.3
GIVE_UP_SECONDS = 900
ROWS = 2_000_000

# Gather Merge over a parallel index scan: a worker stalls while the leader reads the other's rows.
PLAN = {
    "parallel_tuple_cost": 0,
    "parallel_setup_cost": 0,
    "cpu_tuple_cost": 0.1,
    "enable_sort": "off",
    "jit": "off",
}
QUERY = "SELECT * FROM items WHERE id <= %s ORDER BY id OFFSET 100000000"
TABLE = f"""
CREATE UNLOGGED TABLE items AS
SELECT i AS id, repeat('x', 100) AS note FROM generate_series(1, {ROWS}) AS i;
CREATE INDEX ON items (id);
VACUUM ANALYZE items;
"""


def main() -> None:
    with server({**PLAN, "shared_buffers": "1GB"}, stock=False) as cluster:
        cluster.psql(TABLE)
        with psycopg.connect(cluster.conninfo(), autocommit=True) as conn:
            rows = ROWS // 3
            call = timed(lambda: conn.execute(QUERY, (rows,), prepare=False))
            for _ in range(2):
                rows = min(ROWS, int(rows * SECONDS_A_CALL / median(call() for _ in range(7))))
            if "Gather Merge" not in str(conn.execute(f"EXPLAIN {QUERY}", (rows,)).fetchall()):
                raise SystemExit("The plan is not parallel, so the query has no queue to stall on.")
            kept, calls, began = None, 0, time.monotonic()
            with daemon(cluster):
                while not kept and time.monotonic() - began < GIVE_UP_SECONDS:
                    call()
                    calls += 1
                    kept = conn.execute(
                        "SELECT execute_settings::text, evidence FROM pgservo.rules"
                        " WHERE state = 'kept'"
                    ).fetchone()
            minutes = f"{(time.monotonic() - began) / 60:.1f}"
    if not kept:
        raise SystemExit(f"No rule was kept in {minutes} minutes and {calls} calls.")
    settings, found = kept
    gain = "{:.2f}x ({:.2f} to {:.2f})".format(found["speedup"], *found["interval"])
    print_table(
        ("Minutes to keep", "Calls", "Control", "Gain", "Settings"),
        [(minutes, calls, f"{found['baseline_ms']:.0f} ms", gain, settings)],
    )


if __name__ == "__main__":
    main()
