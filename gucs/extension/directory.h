/*-------------------------------------------------------------------------
 *
 * directory.h
 *	  Finding a statement's slot in shared memory without a lock, and leases.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_DIRECTORY_H
#define PGSERVO_DIRECTORY_H

#include "miscadmin.h"
#include "portability/instr_time.h"

#define SERVO_DIRECTORY_SIZE	256

/*
 * The keys of an array of slots, kept apart from them so that every statement
 * can afford to search them.  Writers hold an LWLock.  Readers hold none, so
 * what they find is a hint, to be checked under the slot's own lock.
 */
typedef struct ServoDirectory
{
	int			used;			/* all slots from here on are free */
	struct
	{
		int64		queryid;
		Oid			dbid;		/* InvalidOid if the slot is free */
	}			keys[SERVO_DIRECTORY_SIZE];
} ServoDirectory;

/* The slot of a statement of this database, or -1. */
static inline int
servo_directory_find(const volatile ServoDirectory *directory, int64 queryid)
{
	for (int i = directory->used - 1; i >= 0; i--)
		if (directory->keys[i].queryid == queryid && directory->keys[i].dbid == MyDatabaseId)
			return i;
	return -1;
}

static inline void
servo_directory_set(ServoDirectory *directory, int slot, Oid dbid, int64 queryid)
{
	int			used = Max(directory->used, slot + 1);

	directory->keys[slot].queryid = queryid;
	directory->keys[slot].dbid = dbid;
	while (used > 0 && !OidIsValid(directory->keys[used - 1].dbid))
		used--;
	directory->used = used;
}

/* Seconds on a clock that setting the time does not move. */
static inline double
servo_clock(void)
{
	instr_time	now;

	INSTR_TIME_SET_CURRENT(now);
	return INSTR_TIME_GET_DOUBLE(now);
}

#define SERVO_MAX_LEASE		86400

static inline double
servo_lease_end(double seconds)
{
	if (!(seconds > 0 && seconds <= SERVO_MAX_LEASE))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a lease must be above 0 and at most %d seconds", SERVO_MAX_LEASE));
	return servo_clock() + seconds;
}

#endif							/* PGSERVO_DIRECTORY_H */
