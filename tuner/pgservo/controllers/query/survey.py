"""Reads, once a cycle, everything that decisions about queries rest on."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pgservo.controllers.cycle import Cycle
from pgservo.decide.statements import Cost, Ranking, by_query
from pgservo.pg import live, rules, statements
from pgservo.pg.connection import ServerError
from pgservo.readers.counted import tunable
from pgservo.records.live import Experiment, Sighting, experiment_for
from pgservo.records.rule import Rule, RuleState
from pgservo.records.statements import Usage

_MOST_TEXTS = 2000


@dataclass
class Survey:
    ran: Mapping[int, Usage]
    """In this cycle, by query id."""
    costs: list[Cost]
    """Every remembered query, costliest first."""
    top: list[Cost]
    """Those worth studying."""
    roles: Mapping[int, str]
    """The role that spends most on each of those."""
    rules: dict[int, Rule] = field(default_factory=dict)
    experiments: dict[int, Experiment] = field(default_factory=dict)
    shapes: Mapping[int, str] = field(default_factory=dict)
    sightings: Mapping[int, Sighting] = field(default_factory=dict)
    paused: bool = False

    def in_state(self, state: RuleState) -> list[Rule]:
        return [rule for rule in self.rules.values() if rule.state is state]

    def experiment(self, rule: Rule) -> Experiment | None:
        return experiment_for(rule, self.experiments)


def lease_seconds(cycle: Cycle) -> float:
    """Long enough to outlast a late cycle or two."""
    return 3 * cycle.config.interval + 2


class Surveyor:
    def __init__(self) -> None:
        self._ranking = Ranking()
        self._tunable: dict[int, bool] = {}
        self._roles: dict[int, str] = {}

    def survey(self, cycle: Cycle, unmeasured: frozenset[int]) -> Survey:
        """`unmeasured` are queries whose counters include replays."""
        names = live.role_names(cycle.conn, {row.userid for row in cycle.ran.values()})
        rows = [
            row
            for row in cycle.ran.values()
            if row.queryid not in unmeasured
            and names.get(row.userid) not in cycle.config.leave_alone.roles
        ]
        ran = by_query(rows)
        if cycle.seconds:
            self._ranking.add(ran, cycle.seconds)
        costs = self._ranking.costliest()
        top: list[Cost] = []
        with cycle.attempt():
            top = self._top(cycle, costs, ran)

        spent: Counter[tuple[int, int]] = Counter()
        studied = {cost.queryid for cost in top}
        for row in rows:
            if row.queryid in studied and row.userid in names:
                spent[row.queryid, row.userid] = round(row.usage.ms)
        self._roles = {queryid: self._roles[queryid] for queryid in studied & self._roles.keys()}
        self._roles |= {q: names[user] for (q, user), _ in reversed(spent.most_common())}

        survey = Survey(ran, costs, top, self._roles, paused=cycle.paused)
        if cycle.server.has_rules:
            self._ask_extension(cycle, survey)
        return survey

    def _ask_extension(self, cycle: Cycle, survey: Survey) -> None:
        conn = cycle.conn
        survey.paused = rules.switched_off(conn, cycle.server)
        survey.rules = {rule.queryid: rule for rule in rules.read_all(conn)}
        survey.experiments = live.experiments(conn)
        survey.shapes = live.shapes(conn)
        survey.sightings = live.sightings(conn)

    def _top(self, cycle: Cycle, costs: list[Cost], ran: Mapping[int, Usage]) -> list[Cost]:
        wanted = cycle.config.queries
        slow = [
            cost
            for cost in costs
            if cost.usage.mean_ms >= 1000 * wanted.min_time
            and cost.queryid not in cycle.config.leave_alone.queries
            # The text of one that has stopped running may have been evicted.
            and self._tunable.get(cost.queryid, cost.queryid in ran)
        ][: 2 * wanted.top]
        # The server reads every text from disk to find one, so remember the answers.
        if unread := [cost.queryid for cost in slow if cost.queryid not in self._tunable]:
            if len(self._tunable) > _MOST_TEXTS:
                self._tunable = {c.queryid: self._tunable.get(c.queryid, True) for c in slow}
            # One text in a foreign encoding, in any database, fails the whole read. The
            # extension still says which statements are read-only.
            self._tunable |= dict.fromkeys(unread, True)
            with suppress(ServerError):
                texts = statements.texts(cycle.conn, unread)
                self._tunable |= {queryid: tunable(text) for queryid, text in texts.items()}
        return [cost for cost in slow if self._tunable[cost.queryid]][: wanted.top]
