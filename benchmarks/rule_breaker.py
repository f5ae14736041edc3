"""What guards a kept rule with no daemon: how soon it stops, and what its controls cost.

    python -m benchmarks.rule_breaker [--prefix DIR] [--trials N] [--calls N] [--rounds N]

Two accounts look alike to the planner, because its statistics are stale. The rule is right for one.
The other has come to fill half of the table, and traffic moves to it. The last table is the cost of
a rule to a function that its statement calls.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

import psycopg
from psycopg.types.json import Jsonb

from benchmarks.harness import Arm, interleave, print_table, progress, ratio, timed
from pgservo.server.build import build_server
from pgservo.server.cluster import Cluster

Connection = psycopg.Connection[tuple[Any, ...]]

SETUP = """
CREATE EXTENSION pgservo;
CREATE TABLE ev AS
SELECT g AS id, CASE WHEN g > 590000 THEN 7 WHEN g > 580000 THEN 8 ELSE 100 + g % 5000 END
       AS account, md5(g::text) AS body
FROM generate_series(1, 600000) g;
ALTER TABLE ev ADD PRIMARY KEY (id);
CREATE INDEX ON ev (account);
ANALYZE ev;
UPDATE ev SET account = 8 WHERE id % 2 = 0 AND id < 580000;
CLUSTER ev USING ev_pkey;
VACUUM ev;
CREATE FUNCTION busy() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1..50000 LOOP
        PERFORM FROM ev WHERE id = i;
    END LOOP;
END $$;
"""
FIRST_ROWS = "SELECT id, body FROM ev WHERE account = {} ORDER BY id LIMIT 20"
PROVED, HARMED = FIRST_ROWS.format(7), FIRST_ROWS.format(8)
SETTINGS = {"enable_indexscan": "off", "work_mem": "16MB", "random_page_cost": "2"}


def one_row(conn: Connection, sql: str) -> tuple[Any, ...]:
    return conn.execute(sql).fetchall()[0]


def arm(conn: Connection, sql: str, enabled: bool) -> Arm:
    def run() -> float:
        conn.execute(f"SET pgservo.enabled = {enabled}")
        seconds = timed(lambda: conn.execute(sql))()
        conn.execute("RESET pgservo.enabled")
        return seconds

    return run


def median_ms(conn: Connection, sql: str, enabled: bool) -> float:
    return 1000 * statistics.median(arm(conn, sql, enabled)() for _ in range(5))


def keep(conn: Connection, sql: str, evidence: dict[str, float]) -> None:
    """Writing the rule again also starts its breaker afresh."""
    servo = one_row(conn, f"EXPLAIN (SERVO, FORMAT JSON) {sql}")[0][0]["Servo"]
    conn.execute(
        "SELECT pgservo._put_rule(%s, %s, '{}', NULL, 'kept', 'benchmark', %s)",
        (servo["Query Identifier"], Jsonb(SETTINGS), Jsonb(evidence)),
    )


def calls_to_stop(conn: Connection, proof: dict[str, float], prepare: bool) -> int:
    keep(conn, PROVED, proof)
    for _ in range(100):
        conn.execute(PROVED, prepare=prepare)
    for calls in range(1, 1000):
        conn.execute(HARMED, prepare=prepare)
        if one_row(conn, "SELECT suspended FROM pgservo.stat_rules")[0]:
            return calls
    raise RuntimeError("The breaker did not stop the rule.")


def control_cost(
    conn: Connection, proof: dict[str, float], prepare: bool, calls: int
) -> tuple[int, float]:
    """The number of controls, and the time that they added as a share of the time without them."""
    keep(conn, PROVED, proof)
    for _ in range(calls):
        conn.execute(PROVED, prepare=prepare)
    ruled, ruled_ms, controls, control_ms, suspended = one_row(
        conn, "SELECT calls, total_ms, controls, control_ms, suspended FROM pgservo.stat_rules"
    )
    if suspended:
        raise RuntimeError("The breaker stopped a sound rule.")
    return controls, (ruled_ms + control_ms) / (calls * ruled_ms / ruled) - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, help="an install to use instead of the cached build")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--calls", type=int, default=15_000)
    parser.add_argument("--rounds", type=int, default=60)
    args = parser.parse_args()
    settings = {"shared_preload_libraries": "pgservo", "autovacuum": "off", "fsync": "off"}

    with (
        Cluster.create(args.prefix or build_server(progress), settings) as cluster,
        psycopg.connect(cluster.conninfo("postgres"), autocommit=True) as conn,
    ):
        cluster.psql(SETUP)
        keep(conn, PROVED, {})
        proof = {
            "baseline_ms": median_ms(conn, PROVED, False),
            "candidate_ms": median_ms(conn, PROVED, True),
        }
        print(
            f"The proved account: {proof['baseline_ms']:.1f} ms, and {proof['candidate_ms']:.1f} "
            f"with the rule. The other: {median_ms(conn, HARMED, False):.1f} ms, and "
            f"{median_ms(conn, HARMED, True):.1f} with the rule.\n"
        )
        rows = []
        for name, prepare in (("planned each time", False), ("prepared", True)):
            stops = [calls_to_stop(conn, proof, prepare) for _ in range(args.trials)]
            controls, cost = control_cost(conn, proof, prepare, args.calls)
            rows.append((name, f"{min(stops)} to {max(stops)}", controls, f"{cost:.1%}"))
        headings = ["Calls until the rule stops", f"Controls in {args.calls:,} calls", "Their cost"]
        print_table(["Statement", *headings], rows)

        sql = "SELECT busy()"
        keep(conn, sql, {"baseline_ms": 1e6})
        times = interleave({str(on): arm(conn, sql, on) for on in (False, True)}, args.rounds)
        print_table(
            ["A function that runs 50,000 statements", "Time with a rule over time without"],
            [
                (
                    f"{1000 * statistics.median(times['False']):.0f} ms",
                    ratio(*reversed(times.values())),
                )
            ],
        )


if __name__ == "__main__":
    main()
