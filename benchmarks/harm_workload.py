"""The harm benchmark's data and statements: skewed, correlated, growing, and all from one seed."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass

TABLES = ("events_a", "events_b", "events_c", "events_d")
GROWING = TABLES[2:]
ACCOUNTS = 3000
_BURSTS = 8
_STATUSES = ("ok", "late", "held", "new", "lost")

Values = tuple[int | str, ...]
Draw = Callable[[random.Random, int], Values]


def schema(rows: int, seed: int) -> str:
    """Accounts follow a power law, but for a few that were busy only for a while."""
    rng = random.Random(seed)
    script = [
        f"SELECT setseed({rng.random()});",
        f"""CREATE TABLE accounts AS SELECT g AS id, g % 40 AS region, g % 40 / 10 AS country
            FROM generate_series(1, {ACCOUNTS + _BURSTS}) AS g;
            ALTER TABLE accounts ADD PRIMARY KEY (id);""",
    ]
    for table in TABLES:
        script += [
            f"CREATE TABLE {table} AS {_rows(rng, 1, rows)};",
            f"ALTER TABLE {table} ADD PRIMARY KEY (id);",
            *(f"CREATE INDEX ON {table} ({c});" for c in ("account", "status", "day", "amount")),
        ]
    return "\n".join([*script, "VACUUM ANALYZE;"])


def growth(rows: int, seed: int) -> str:
    """Triples two tables. Their bursts recur, so what was rare and late is common and spread."""
    rng = random.Random(seed + 1)
    inserts = [f"INSERT INTO {table} {_rows(rng, rows + 1, 3 * rows)};" for table in GROWING]
    return "\n".join([f"SELECT setseed({rng.random()});", *inserts, "VACUUM ANALYZE;"])


def _rows(rng: random.Random, first: int, last: int) -> str:
    count = last - first + 1

    def period(share: float, start: float) -> str:
        low = first + int(count * (1 - share) * start)
        return f"g BETWEEN {low} AND {low + int(count * share)}"

    starts = [1.0, 0.0, *(rng.random() for _ in range(_BURSTS - 2))]
    bursts = " ".join(
        f"WHEN {period(0.004 * 1.5 ** rng.randrange(8), start)} AND g % 4 > 0 THEN {ACCOUNTS + n}"
        for n, start in enumerate(starts, 1)
    )
    statuses = " ".join(
        f"WHEN {period(0.003 * 3**n, rng.random())} THEN '{status}'"
        for n, status in enumerate(_STATUSES[1:])
    )
    return f"""
        SELECT g AS id, account, CASE {statuses} ELSE 'ok' END AS status, account % 40 AS region,
               account % 40 / 10 AS country, g / 500 AS day,
               (1000 * random() ^ 3 + account % 7)::int AS amount, md5(g::text) AS body
        FROM (SELECT g, CASE {bursts} ELSE ceil({ACCOUNTS} * random() ^ 6)::int END AS account
              FROM generate_series({first}, {last}) AS g) AS drawn"""


def _account(rng: random.Random) -> int:
    kinds = (ACCOUNTS + rng.randint(1, _BURSTS), rng.randint(1, 5), rng.randint(6, ACCOUNTS))
    return rng.choices(kinds, (2, 1, 1))[0]


def _days(rng: random.Random, rows: int) -> Values:
    start = rng.randrange(rows // 500)
    return start, start + rng.choice((1, 5, 20, 100))


def _place(rng: random.Random, _: int) -> Values:
    region = rng.randrange(40)
    return region, rng.choice((region // 10, region // 10, rng.randrange(4)))


_LIST = "SELECT e.id, {column} FROM {table} e "
_TOTAL = "SELECT count(*), max({column}) FROM {table} e "
_JOIN = "JOIN accounts a ON a.id = e.account "
_SHAPES: list[tuple[str, Draw]] = [
    (_LIST + "WHERE account = $1 ORDER BY id LIMIT 20", lambda r, _: (_account(r),)),
    (
        _LIST + "WHERE account = $1 ORDER BY id DESC LIMIT $2",
        lambda r, _: (_account(r), r.choice((1, 10, 50, 500))),
    ),
    (
        _LIST + "WHERE account IN ($1, $2, $3) ORDER BY id DESC LIMIT 20",
        lambda r, _: (_account(r), r.randint(6, ACCOUNTS), r.randint(6, ACCOUNTS)),
    ),
    (
        _LIST + "WHERE account = $1 AND status = $2 ORDER BY id LIMIT 20",
        lambda r, _: (_account(r), r.choice(_STATUSES)),
    ),
    (_LIST + "WHERE status = $1 ORDER BY id LIMIT 50", lambda r, _: (r.choice(_STATUSES),)),
    (_LIST + "WHERE day BETWEEN $1 AND $2 ORDER BY id LIMIT 20", _days),
    (
        _LIST + "WHERE account = $1 AND amount > $2 ORDER BY day, id LIMIT 10",
        lambda r, _: (_account(r), r.choice((0, 10, 300, 950))),
    ),
    (_TOTAL + _JOIN + "WHERE a.region = $1 AND a.country = $2", _place),
    (
        _LIST + _JOIN + "WHERE a.region = $1 AND e.status = $2 ORDER BY e.id LIMIT 20",
        lambda r, _: (r.randrange(40), r.choice(_STATUSES)),
    ),
    (
        "SELECT day, count(DISTINCT {column}) FROM {table} e "
        "WHERE day BETWEEN $1 AND $2 GROUP BY day",
        _days,
    ),
]
_COLUMNS = ("e.body", "e.amount", "e.day", "e.status", "e.region", "e.country", "e.account")


@dataclass(frozen=True)
class Statement:
    name: str
    table: str
    sql: str
    """With placeholders. Statements that differ only in their table have one query id."""
    calls: tuple[Values, ...]
    bound: bool
    """The application binds its values, rather than writing them as literals."""

    def with_literals(self, values: Values) -> str:
        sql = self.sql
        for number, value in enumerate(values, 1):
            sql = sql.replace(f"${number}", repr(value))
        return sql


def statements(count: int, values: int, rows: int, seed: int) -> list[Statement]:
    rng = random.Random(seed)
    choices = list(itertools.product(_SHAPES, TABLES, _COLUMNS))
    found = []
    for number, ((sql, draw), table, column) in enumerate(rng.sample(choices, count)):
        calls = tuple(dict.fromkeys(draw(rng, rows) for _ in range(3 * values)))[:values]
        text = sql.format(table=table, column=column)
        found.append(Statement(f"s{number}", table, text, calls, bound=number % 2 == 1))
    return found


MOST_STATEMENTS = len(_SHAPES) * len(TABLES) * len(_COLUMNS)
