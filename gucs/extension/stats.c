/*-------------------------------------------------------------------------
 *
 * stats.c
 *	  Totals per statement, in shared memory.
 *
 * The table is set-associative: a key can live only in its own bucket, where
 * it displaces the entry used longest ago.  That bounds the memory and the
 * work of an eviction, and needs no lock but the bucket's.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/hashfn.h"
#include "match.h"
#include "miscadmin.h"
#include "row.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/timestamp.h"

#define BUCKET_ENTRIES	16

/* An entry counts either an arm's calls or, with "skip" set, skips. */
typedef struct StatKey
{
	int64		queryid;
	Oid			dbid;			/* InvalidOid in a free entry */
	uint16		arm;
	uint16		skip;
} StatKey;

typedef struct StatEntry
{
	TimestampTz since;
	TimestampTz last;
	int64		count;
	int64		plan_changes;
	ServoOutcome total;			/* but the latest fingerprint */
} StatEntry;

typedef struct Bucket
{
	slock_t		mutex;
	StatKey		keys[BUCKET_ENTRIES];
	StatEntry	entries[BUCKET_ENTRIES];
} Bucket;

typedef void (*RowWriter) (FunctionCallInfo, const StatKey *, const StatEntry *);

static const char *const arm_names[] = {
	[SERVO_ARM_NONE] = "none",
	[SERVO_ARM_RULE] = "rule",
	[SERVO_ARM_CONTROL] = "control",
	[SERVO_ARM_CANDIDATE] = "candidate",
};

int			servo_max_stats = 8192;

static Bucket *buckets;

#define NUM_BUCKETS		((servo_max_stats + BUCKET_ENTRIES - 1) / BUCKET_ENTRIES)

PG_FUNCTION_INFO_V1(pgservo_stat_queries);
PG_FUNCTION_INFO_V1(pgservo_stat_skips);
PG_FUNCTION_INFO_V1(pgservo_last_matched);
PG_FUNCTION_INFO_V1(pgservo_reset_stats);

void
servo_stats_init(void)
{
	DefineCustomIntVariable("pgservo.max_stats",
							"Sets how many rows pgservo.stat_queries and pgservo.stat_skips can hold together.",
							NULL,
							&servo_max_stats,
							8192, BUCKET_ENTRIES, 1024 * 1024,
							PGC_POSTMASTER, 0,
							NULL, NULL, NULL);
}

Size
servo_stats_size(void)
{
	return mul_size(NUM_BUCKETS, sizeof(Bucket));
}

void
servo_stats_attach(void)
{
	bool		found;

	buckets = ShmemInitStruct("pgservo stats", servo_stats_size(), &found);
	if (found)
		return;
	memset(buckets, 0, servo_stats_size());
	for (int i = 0; i < NUM_BUCKETS; i++)
		SpinLockInit(&buckets[i].mutex);
}

static Bucket *
bucket_of(const StatKey *key)
{
	uint64		rest = (uint64) key->dbid << 32 | key->arm << 16 | key->skip;

	return &buckets[murmurhash64(key->queryid ^ murmurhash64(rest)) % NUM_BUCKETS];
}

/* The caller holds the bucket's lock. */
static StatEntry *
find_entry(Bucket *bucket, const StatKey *key)
{
	for (int i = 0; i < BUCKET_ENTRIES; i++)
		if (memcmp(&bucket->keys[i], key, sizeof(StatKey)) == 0)
			return &bucket->entries[i];
	return NULL;
}

/* Count one event, making room if need be.  The caller holds the lock. */
static StatEntry *
count_event(Bucket *bucket, const StatKey *key, TimestampTz now)
{
	StatEntry  *entry = find_entry(bucket, key);

	if (entry == NULL)
	{
		int			oldest = 0;

		for (int i = 1; i < BUCKET_ENTRIES; i++)
			if (bucket->entries[i].last < bucket->entries[oldest].last)
				oldest = i;
		bucket->keys[oldest] = *key;
		entry = &bucket->entries[oldest];
		*entry = (StatEntry) {.since = now};
	}
	entry->count++;
	entry->last = Max(entry->last, now);
	return entry;
}

void
servo_record_call(int64 queryid, ServoArm arm, const ServoOutcome *outcome)
{
	StatKey		key = {queryid, MyDatabaseId, arm, SERVO_SKIP_NONE};
	Bucket	   *bucket = bucket_of(&key);
	TimestampTz now = GetCurrentStatementStartTimestamp();
	StatEntry  *entry;

	SpinLockAcquire(&bucket->mutex);
	entry = count_event(bucket, &key, now);
	if (entry->count > 1 && entry->total.fingerprint != outcome->fingerprint)
		entry->plan_changes++;
	entry->total.fingerprint = outcome->fingerprint;
	entry->total.ms += outcome->ms;
	entry->total.workers_planned += outcome->workers_planned;
	entry->total.workers_launched += outcome->workers_launched;
	for (int i = 0; i < SERVO_NUM_COUNTERS; i++)
		if (outcome->counters[i] != 0)
			servo_combine_counter(i, &entry->total.counters[i], outcome->counters[i]);
	SpinLockRelease(&bucket->mutex);
}

void
servo_record_skip(int64 queryid, ServoSkip skip)
{
	StatKey		key = {queryid, MyDatabaseId, SERVO_ARM_NONE, skip};
	Bucket	   *bucket = bucket_of(&key);
	TimestampTz now = GetCurrentStatementStartTimestamp();

	SpinLockAcquire(&bucket->mutex);
	count_event(bucket, &key, now);
	SpinLockRelease(&bucket->mutex);
}

static void
write_rows(FunctionCallInfo fcinfo, RowWriter write)
{
	servo_require_preload();
	InitMaterializedSRF(fcinfo, 0);

	for (int b = 0; b < NUM_BUCKETS; b++)
	{
		Bucket		copy;

		SpinLockAcquire(&buckets[b].mutex);
		copy = buckets[b];
		SpinLockRelease(&buckets[b].mutex);

		for (int i = 0; i < BUCKET_ENTRIES; i++)
			if (OidIsValid(copy.keys[i].dbid))
				write(fcinfo, &copy.keys[i], &copy.entries[i]);
	}
}

static void
write_query_row(FunctionCallInfo fcinfo, const StatKey *key, const StatEntry *entry)
{
	ServoRow	row = {0};

	if (key->skip != SERVO_SKIP_NONE)
		return;

	servo_add(&row, ObjectIdGetDatum(key->dbid));
	servo_add(&row, Int64GetDatum(key->queryid));
	servo_add_text(&row, arm_names[key->arm]);
	servo_add(&row, Int64GetDatum(entry->count));
	servo_add(&row, Float8GetDatum(entry->total.ms));
	for (int i = 0; i < SERVO_NUM_COUNTERS; i++)
	{
		int64		value = entry->total.counters[i];

		servo_add_if(&row, servo_counter_exists(i), servo_counters[i].is_time ?
					 Float8GetDatum(value / 1000.0) : Int64GetDatum(value));
	}
	servo_add(&row, Int64GetDatum(entry->total.workers_planned));
	servo_add(&row, Int64GetDatum(entry->total.workers_launched));
	servo_add(&row, Int64GetDatum(entry->total.fingerprint));
	servo_add(&row, Int64GetDatum(entry->plan_changes));
	servo_add(&row, TimestampTzGetDatum(entry->since));
	servo_add(&row, TimestampTzGetDatum(entry->last));
	servo_put_row(fcinfo, &row);
}

static void
write_skip_row(FunctionCallInfo fcinfo, const StatKey *key, const StatEntry *entry)
{
	ServoRow	row = {0};

	if (key->skip == SERVO_SKIP_NONE)
		return;

	servo_add(&row, ObjectIdGetDatum(key->dbid));
	servo_add(&row, Int64GetDatum(key->queryid));
	servo_add_text(&row, servo_skip_name(key->skip));
	servo_add(&row, Int64GetDatum(entry->count));
	servo_add(&row, TimestampTzGetDatum(entry->since));
	servo_add(&row, TimestampTzGetDatum(entry->last));
	servo_put_row(fcinfo, &row);
}

Datum
pgservo_stat_queries(PG_FUNCTION_ARGS)
{
	write_rows(fcinfo, write_query_row);
	return (Datum) 0;
}

Datum
pgservo_stat_skips(PG_FUNCTION_ARGS)
{
	write_rows(fcinfo, write_skip_row);
	return (Datum) 0;
}

/* NULL without preloading too, so that the rules can still be listed. */
Datum
pgservo_last_matched(PG_FUNCTION_ARGS)
{
	TimestampTz last = 0;

	for (ServoArm arm = SERVO_ARM_RULE; servo_preloaded && arm <= SERVO_ARM_CANDIDATE; arm++)
	{
		StatKey		key = {PG_GETARG_INT64(0), MyDatabaseId, arm, SERVO_SKIP_NONE};
		Bucket	   *bucket = bucket_of(&key);
		StatEntry  *entry;

		SpinLockAcquire(&bucket->mutex);
		if ((entry = find_entry(bucket, &key)) != NULL)
			last = Max(last, entry->last);
		SpinLockRelease(&bucket->mutex);
	}
	if (last == 0)
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(last);
}

/* Forget one statement of this database, or with NULL all of them. */
Datum
pgservo_reset_stats(PG_FUNCTION_ARGS)
{
	bool		all = PG_ARGISNULL(0);
	int64		queryid = all ? 0 : PG_GETARG_INT64(0);

	servo_require_preload();
	for (Bucket *bucket = buckets; bucket < buckets + NUM_BUCKETS; bucket++)
	{
		SpinLockAcquire(&bucket->mutex);
		for (int i = 0; i < BUCKET_ENTRIES; i++)
			if (bucket->keys[i].dbid == MyDatabaseId &&
				(all || bucket->keys[i].queryid == queryid))
			{
				bucket->keys[i].dbid = InvalidOid;
				bucket->entries[i].last = 0;
			}
		SpinLockRelease(&bucket->mutex);
	}
	PG_RETURN_VOID();
}
