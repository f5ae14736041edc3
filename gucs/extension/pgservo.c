/*-------------------------------------------------------------------------
 *
 * pgservo.c
 *	  Loading the library, its shared memory, and the switches that stop it.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "experiment.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "nodes/queryjumble.h"
#include "observe.h"
#include "port/atomics.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

PG_MODULE_MAGIC_EXT(.name = "pgservo", .version = "1.2");

/* In the data directory.  It is empty: being there is what it says. */
#define PAUSE_FILE	"pgservo.paused"

enum
{
	PAUSE_LOCK, EXPERIMENTS_LOCK, OBSERVATIONS_LOCK, VACUUMS_LOCK, NUM_LOCKS
};

typedef struct NodeState
{
	LWLock	   *pause_lock;		/* keeps "paused" and the file in step */
	pg_atomic_uint32 paused;
	int64		epoch;
} NodeState;

bool		servo_enabled = true;
bool		servo_preloaded = false;

static NodeState *node_state;
static shmem_request_hook_type prev_shmem_request;
static shmem_startup_hook_type prev_shmem_startup;

PG_FUNCTION_INFO_V1(pgservo_pause);
PG_FUNCTION_INFO_V1(pgservo_resume);
PG_FUNCTION_INFO_V1(pgservo_paused);
PG_FUNCTION_INFO_V1(pgservo_epoch);

static void
request_shmem(void)
{
	if (prev_shmem_request)
		prev_shmem_request();

	RequestAddinShmemSpace(sizeof(NodeState));
	RequestAddinShmemSpace(servo_stats_size());
	RequestAddinShmemSpace(sizeof(ServoExperiments));
	RequestAddinShmemSpace(servo_observations_size());
	RequestAddinShmemSpace(servo_vacuums_size());
	RequestNamedLWLockTranche("pgservo", NUM_LOCKS);
}

static void
attach_shmem(void)
{
	LWLockPadded *locks = GetNamedLWLockTranche("pgservo");
	bool		found;

	if (prev_shmem_startup)
		prev_shmem_startup();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	node_state = ShmemInitStruct("pgservo node", sizeof(NodeState), &found);
	if (!found)
	{
		uint64		epoch;

		if (!pg_strong_random(&epoch, sizeof(epoch)))
			epoch = GetCurrentTimestamp();
		node_state->epoch = epoch & PG_INT64_MAX;
		node_state->pause_lock = &locks[PAUSE_LOCK].lock;
		pg_atomic_init_u32(&node_state->paused, access(PAUSE_FILE, F_OK) == 0);
	}
	servo_stats_attach();
	servo_experiments_attach(&locks[EXPERIMENTS_LOCK].lock, node_state->epoch);
	servo_observations_attach(&locks[OBSERVATIONS_LOCK].lock);
	servo_vacuums_attach(&locks[VACUUMS_LOCK].lock);
	LWLockRelease(AddinShmemInitLock);
}

static void
assign_enabled(bool newval, void *extra)
{
	if (newval != servo_enabled)
		servo_replan_for_rules();
}

void
_PG_init(void)
{
	/* Restoring a dump loads the library, and must work without preloading. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	EnableQueryId();

	DefineCustomBoolVariable("pgservo.enabled",
							 "Lets rules and trials act on this session's statements.",
							 NULL,
							 &servo_enabled,
							 true,
							 PGC_USERSET, 0,
							 NULL, assign_enabled, NULL);
	servo_scope_init();
	servo_rules_init();
	servo_match_init();
	servo_stats_init();
	servo_vacuums_init();
	servo_explain_init();
	servo_hooks_init();

	/*
	 * An unpatched server must go on accepting the patched server's settings
	 * as placeholders, or a leftover one would fail a restore.
	 */
	if (servo_counters_init())
		MarkGUCPrefixReserved("pgservo");

	prev_shmem_request = shmem_request_hook;
	shmem_request_hook = request_shmem;
	prev_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = attach_shmem;

	servo_preloaded = true;
}

void
servo_require_preload(void)
{
	if (!servo_preloaded)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the pgservo library is not preloaded"),
				errhint("Add pgservo to \"shared_preload_libraries\" and restart the server."));
}

bool
servo_is_paused(void)
{
	return pg_atomic_read_u32(&node_state->paused) != 0;
}

/* Returns whether that was a change.  The caller holds the lock. */
static bool
set_paused(bool paused)
{
	bool		changed = pg_atomic_exchange_u32(&node_state->paused, paused) != paused;

	if (changed)
		servo_broadcast_replan();
	return changed;
}

/* This can wait for a catalog, so it comes after the lock is released. */
static void
report_switch(const char *what)
{
	AcceptInvalidationMessages();
	ereport(LOG,
			errmsg("pgservo: rules and trials %s by role \"%s\"",
				   what, GetUserNameFromId(GetSessionUserId(), false)),
			errhidestmt(true));
}

Datum
pgservo_pause(PG_FUNCTION_ARGS)
{
	bool		changed;
	int			fd;

	servo_require_preload();
	LWLockAcquire(node_state->pause_lock, LW_EXCLUSIVE);

	/* Stop first: a full disk must not stand in the way of that. */
	changed = set_paused(true);

	fd = OpenTransientFile(PAUSE_FILE, O_WRONLY | O_CREAT | PG_BINARY);
	if (fd < 0 || CloseTransientFile(fd) != 0 ||
		fsync_fname_ext(PAUSE_FILE, false, false, LOG) != 0 ||
		fsync_fname_ext(".", true, false, LOG) != 0)
		ereport(WARNING,
				errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", PAUSE_FILE),
				errdetail("Rules and trials are paused, but only until the server restarts."));

	LWLockRelease(node_state->pause_lock);
	if (changed)
		report_switch("paused");
	PG_RETURN_VOID();
}

Datum
pgservo_resume(PG_FUNCTION_ARGS)
{
	bool		changed;

	servo_require_preload();
	LWLockAcquire(node_state->pause_lock, LW_EXCLUSIVE);

	if (pg_file_exists(PAUSE_FILE))
		durable_unlink(PAUSE_FILE, ERROR);
	changed = set_paused(false);

	LWLockRelease(node_state->pause_lock);
	if (changed)
		report_switch("resumed");
	PG_RETURN_VOID();
}

Datum
pgservo_paused(PG_FUNCTION_ARGS)
{
	servo_require_preload();
	PG_RETURN_BOOL(servo_is_paused());
}

Datum
pgservo_epoch(PG_FUNCTION_ARGS)
{
	servo_require_preload();
	PG_RETURN_INT64(node_state->epoch);
}
