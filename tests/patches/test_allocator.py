"""Properties of the server's own block allocator, driven by the module test_feedback."""

from itertools import groupby, pairwise

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.patches.lab import configure

MOST_BLOCKS = 2**32 - 2
LARGEST = 2**30
# Keeps an example to a few thousand chunks.
MOST_CHUNKS = 2048

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def any_magnitude(low, high):
    shifted = st.builds(lambda n, shift: n >> shift, st.integers(0, high), st.integers(0, 31))
    powers = st.sampled_from([2**n for n in range(32) if 2**n <= high])
    return (shifted | powers | st.just(high)).map(lambda n: max(n, low))


def chunks(conn, blocks, workers=1, seed=0, start=-1):
    """(worker, first block, length) in the order of the claims."""
    call = "SELECT * FROM scan_chunks('items', %s, %s, %s, %s)"
    return conn.execute(call, (blocks, workers, seed, start)).fetchall()


@seeded
@given(
    blocks=any_magnitude(0, MOST_BLOCKS),
    start=st.none() | any_magnitude(0, MOST_BLOCKS),
    workers=st.integers(1, 9),
    initial=any_magnitude(0, LARGEST),
    floor=any_magnitude(1, LARGEST),
    ceiling=any_magnitude(1, LARGEST),
    rampdown=st.integers(0, 128),
)
@example(MOST_BLOCKS, MOST_BLOCKS - 1, 9, 1, LARGEST, LARGEST, 0)
@example(MOST_BLOCKS, None, 3, 0, 2**26, 2**26, 64)
@example(3000, 2999, 4, LARGEST, LARGEST, LARGEST, LARGEST)
def test_each_block_is_given_out_once(
    conn, blocks, start, workers, initial, floor, ceiling, rampdown
):
    ceiling = max(ceiling, blocks // MOST_CHUNKS)
    start = start % blocks if start is not None and blocks else -1
    knobs = {
        "initial_chunk": initial,
        "min_chunk": floor,
        "max_chunk": ceiling,
        "rampdown_chunks": rampdown,
    }
    configure(conn, {f"pgservo.scan_{name}": value for name, value in knobs.items()})
    claims = chunks(conn, blocks, workers, seed=floor, start=start)

    given_out = 0
    for _, first, length in claims:
        assert first == (max(start, 0) + given_out) % blocks
        assert length <= ceiling
        given_out += length
    assert given_out == blocks

    for worker in range(workers):
        sizes = [length for who, _, length in claims if who == worker]
        assert not (initial and sizes) or sizes[0] <= initial
        trend = [grew for grew, _ in groupby(b > a for a, b in pairwise(sizes) if a != b)]
        assert trend in ([], [True], [False], [True, False]), "grew again after shrinking"


def stock_sizes(blocks):
    """The chunks that unpatched PostgreSQL 18 gives to a lone worker."""
    size = min(1 << (max(blocks // 2048, 1) - 1).bit_length(), 8192)
    done = 0
    while done < blocks:
        if size > 1 and done - 1 > blocks - size * 64:
            size //= 2
        yield min(size, blocks - done)
        done += size


@settings(seeded, max_examples=30)
@given(blocks=any_magnitude(0, 2**26))
@example(2**26)
def test_the_defaults_give_the_chunks_of_stock(conn, blocks):
    assert [length for *_, length in chunks(conn, blocks)] == list(stock_sizes(blocks))


def test_a_large_floor_still_ramps_down(conn):
    configure(conn, {"pgservo.scan_min_chunk": 8192})
    sizes = [length for *_, length in chunks(conn, 100_000)]
    assert (sizes[0], sizes[-1]) == (1024, 1)
