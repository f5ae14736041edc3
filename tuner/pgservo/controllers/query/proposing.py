"""Chooses each costly query's next candidate, and starts its trial or waits for approval."""

from pgservo.controllers.query import trials
from pgservo.controllers.query.ledger import Ledger
from pgservo.controllers.query.situation import situation
from pgservo.decide import attempts, live, outline
from pgservo.decide.statements import Cost
from pgservo.knobs import describe
from pgservo.records.daemon import Proposal
from pgservo.records.rule import RuleState
from pgservo.units import describe_duration


def propose(ledger: Ledger) -> dict[int, Proposal]:
    """One for each query that is free and has an untried candidate, costliest first."""
    found = (_proposal(ledger, cost) for cost in ledger.survey.top)
    return {proposal.queryid: proposal for proposal in found if proposal}


def start_trials(ledger: Ledger, proposals: dict[int, Proposal], busy: frozenset[int]) -> None:
    """Approved proposals go first. Each that starts is removed from `proposals`."""
    shelf = ledger.cycle.shelf("approval", Proposal)
    if not shelf or not ledger.may_experiment:
        return
    survey = ledger.survey
    queue = [(each, True) for each in shelf.all().values() if each.evidence == "counters"]
    if ledger.auto:
        queue += [
            (each, False)
            for each in proposals.values()
            if not each.obstacle and not ledger.by_hand(each.queryid)
        ]
    for proposal, approved in queue:
        queryid, rule = proposal.queryid, survey.rules.get(proposal.queryid)
        taken = rule is not None and (rule.in_force or rule.state is RuleState.TRIAL)
        if taken or queryid in ledger.cycle.config.leave_alone.queries:
            shelf.remove(queryid)
        elif queryid in survey.sightings and queryid not in busy and _has_room(ledger):
            why = " ".join(proposal.reasons)
            preface = "Approved." if approved else ""
            if trials.start(ledger, queryid, proposal.settings, why, approved, preface):
                shelf.remove(queryid)
                proposals.pop(queryid, None)


def publish(ledger: Ledger, proposals: dict[int, Proposal]) -> None:
    """Makes the shelf hold these, and any that a replay proved for a query that is still free."""
    shelf = ledger.cycle.shelf("proposal", Proposal)
    if not shelf:
        return
    shown = {each.queryid: each for each in shelf.all().values()}
    studied = {cost.queryid for cost in ledger.survey.top}
    for queryid, earlier in shown.items():
        free = attempts.due(ledger.survey.rules.get(queryid), ledger.cycle.timestamp)
        wanted = free and queryid not in ledger.cycle.config.leave_alone.queries
        # After a restart it takes a few cycles to learn the workload again.
        if wanted and (earlier.evidence == "measured" or _learning(ledger, queryid, studied)):
            proposals[queryid] = earlier
        elif queryid not in proposals:
            shelf.remove(queryid)
    for queryid, proposal in proposals.items():
        known = shown.get(queryid)
        if not known or _gist(known) != _gist(proposal):
            shelf.put(queryid, proposal)
            announce(ledger, proposal)


def announce(ledger: Ledger, proposal: Proposal) -> None:
    waits = ledger.auto and not ledger.by_hand(proposal.queryid)
    approve = f"To try it: pgservo rules approve {proposal.queryid}"
    advice = proposal.obstacle or ("It waits for its turn." if waits else approve)
    message = " ".join([*proposal.reasons, advice])
    ledger.say("proposal", proposal.queryid, message, settings=describe(proposal.settings))


def _gist(proposal: Proposal) -> object:
    """What makes it news. The figures in its reasons move with every cycle."""
    return proposal.settings, proposal.obstacle


def _learning(ledger: Ledger, queryid: int, studied: set[int]) -> bool:
    survey = ledger.survey
    unseen = ledger.cycle.server.has_rules and queryid not in survey.sightings
    return not survey.costs or (queryid in studied and unseen)


def _has_room(ledger: Ledger) -> bool:
    running = sum(map(ledger.manages, ledger.survey.in_state(RuleState.TRIAL)))
    return running < ledger.cycle.config.budget.trials


def _proposal(ledger: Ledger, cost: Cost) -> Proposal | None:
    cycle, survey = ledger.cycle, ledger.survey
    rule = survey.rules.get(cost.queryid)
    sighting = survey.sightings.get(cost.queryid) if cycle.server.has_rules else outline.UNSEEN
    if not sighting or not sighting.read_only or not attempts.due(rule, cycle.timestamp):
        return None
    here = situation(ledger, cost.queryid, sighting, cost.usage)
    for candidate in outline.candidates(here, cost.usage):
        if not attempts.tried(rule, candidate.settings, cycle.timestamp):
            reasons, obstacle = tuple(candidate.reasons), _obstacle(ledger, cost)
            return Proposal(cost.queryid, candidate.settings, reasons, obstacle=obstacle)
    return None


def _obstacle(ledger: Ledger, cost: Cost) -> str | None:
    server, longest = ledger.cycle.server, ledger.cycle.config.queries.longest_trial
    if not server.has_rules:
        return 'This is a guess, and this server cannot run trials: "pgservo sweep" can measure it.'
    if server.standby:
        return "This server is a standby: rules are written on its primary."
    # A burst that has only just been seen says little about the rate.
    if cost.usage.calls < 3 or cost.calls_a_second * longest < 2 * live.FEWEST_TO_KEEP:
        return (
            f"It runs too seldom for a live verdict within {describe_duration(longest)}; "
            "--replay can prove it."
        )
    return None
