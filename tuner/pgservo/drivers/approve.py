"""A person's leave for one proposal to go to trial. The daemon picks it up from the state file."""

from pgservo.errors import InputError, UnsafeError
from pgservo.pg import rules
from pgservo.pg.connection import Connection
from pgservo.records.daemon import Proposal
from pgservo.records.server import Server
from pgservo.store.shelves import Shelf
from pgservo.store.state import State


def find_proposal(conn: Connection, server: Server, state: State, queryid: str) -> Proposal:
    """Raises unless there is one, and this server can try it."""
    rules.require_writable(conn, server)
    proposal = Shelf(state, server.place, "proposal", Proposal).all().get(queryid)
    if proposal is None:
        raise InputError(
            f'{state.path} holds no proposal for query "{queryid}" in this database.',
            'See "pgservo status". If the daemon uses another state file, name it with --state.',
        )
    if proposal.obstacle:
        raise UnsafeError(
            f"The proposal for query {queryid} cannot go to trial.", proposal.obstacle
        )
    return proposal


def approve(server: Server, state: State, proposal: Proposal) -> None:
    """The approval is of these very settings, whatever the daemon proposes later."""
    Shelf(state, server.place, "approval", Proposal).put(proposal.queryid, proposal)
