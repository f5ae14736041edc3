"""Queries on the sample database whose verdict does not depend on how busy the machine is."""


def misjudged(rows=900, select="count(*)", table="orders"):
    """A self-join that the planner takes for one row by one, and so runs as a nested loop.

    With `enable_nestloop = off` it is dozens of times faster.
    """
    side = f"(SELECT * FROM {table} WHERE id <= {rows} AND id % 1 = 0 AND id * 0 = 0 OFFSET 0)"
    return f"SELECT {select} FROM {side} AS a JOIN {side} AS b ON a.note = b.note"
