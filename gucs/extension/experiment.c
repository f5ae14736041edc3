/*-------------------------------------------------------------------------
 *
 * experiment.c
 *	  Drawing an arm for an execution, and adding up how it went.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "common/pg_prng.h"
#include "experiment.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

/* A coarse clock can read zero, which has no logarithm. */
#define MIN_MS	1e-6

ServoExperiments *servo_experiments;

/* This backend's part of running_candidates. */
static uint32 places_held = 0;

void
servo_experiments_attach(LWLock *lock, int64 epoch)
{
	bool		found;

	servo_experiments = ShmemInitStruct("pgservo experiments", sizeof(ServoExperiments), &found);
	if (found)
		return;
	memset(servo_experiments, 0, sizeof(ServoExperiments));
	servo_experiments->lock = lock;
	servo_experiments->last_generation = epoch / 2;
	pg_atomic_init_u32(&servo_experiments->running_candidates, 0);
	for (int i = 0; i < SERVO_DIRECTORY_SIZE; i++)
		SpinLockInit(&servo_experiments->slots[i].mutex);
}

const char *
servo_trip_name(BreakerTrip trip)
{
	static const char *const names[] = {
		[BREAKER_SLOWDOWN] = "slowdown",
		[BREAKER_RESOURCES] = "resources",
		[BREAKER_CANCELLATIONS] = "cancellations",
	};

	return names[trip];
}

/* Is this the statement's experiment, and begun under the rule it has now? */
static bool
is_current(const ServoExperiment *experiment, int64 queryid, const ServoRule *rule)
{
	return experiment->dbid == MyDatabaseId && experiment->queryid == queryid &&
		experiment->rule_version == servo_rule_version(rule);
}

bool
servo_is_suspended(int64 queryid, const ServoRule *rule)
{
	ServoExperimentSlot *slot = servo_find_experiment(queryid);
	bool		suspended;

	if (slot == NULL)
		return false;
	SpinLockAcquire(&slot->mutex);
	suspended = is_current(&slot->experiment, queryid, rule) &&
		slot->experiment.is_watch && slot->experiment.breaker.trip != BREAKER_CLOSED;
	SpinLockRelease(&slot->mutex);
	return suspended;
}

/* What a draw needs, copied so that it can be checked outside the spinlock. */
typedef struct Terms
{
	int64		generation;
	bool		is_watch;
	int			max_concurrent;
	ServoSettings candidate;
	int			nrelations;
	Oid			relations[SERVO_MAX_RELATIONS];
} Terms;

/* False unless the experiment is running. */
static bool
read_terms(ServoExperimentSlot *slot, int64 queryid, const ServoRule *rule, Terms *terms)
{
	const ServoExperiment *experiment = &slot->experiment;
	double		now = servo_clock();
	bool		running;

	SpinLockAcquire(&slot->mutex);
	running = is_current(experiment, queryid, rule) &&
		experiment->breaker.trip == BREAKER_CLOSED && now < experiment->lease_end;
	if (running)
	{
		terms->generation = experiment->generation;
		terms->is_watch = experiment->is_watch;
		terms->max_concurrent = experiment->max_concurrent;
		servo_copy_settings(&terms->candidate, &experiment->candidate);
		terms->nrelations = experiment->nrelations;
		memcpy(terms->relations, experiment->relations, Max(terms->nrelations, 0) * sizeof(Oid));
	}
	SpinLockRelease(&slot->mutex);
	return running;
}

/*
 * Whether there is room must be settled before the arm is, and whatever the
 * arm: an execution that ran as a control because the server was busy would
 * make the control look slow.  Returns false if there is none.
 */
static bool
take_place(ServoTicket *ticket, int max_concurrent)
{
	pg_atomic_uint32 *running = &servo_experiments->running_candidates;
	uint32		count = pg_atomic_read_u32(running);

	while (count < max_concurrent && ticket->is_candidate && !ticket->is_watch)
		if (pg_atomic_compare_exchange_u32(running, &count, count + 1))
		{
			places_held++;
			return ticket->holds_place = true;
		}
	return ticket->is_watch || count < max_concurrent;
}

void
servo_release_place(ServoTicket *ticket)
{
	if (ticket->holds_place)
	{
		pg_atomic_fetch_sub_u32(&servo_experiments->running_candidates, 1);
		places_held--;
	}
	ticket->holds_place = false;
}

/* Runs after the last abort, which cannot reach an executor that was starting. */
static void
release_all_places(int code, Datum arg)
{
	pg_atomic_fetch_sub_u32(&servo_experiments->running_candidates, places_held);
	places_held = 0;
}

static void
arrange_release_at_exit(void)
{
	static bool arranged = false;

	if (!arranged)
		on_shmem_exit(release_all_places, (Datum) 0);
	arranged = true;
}

/*
 * Could this execution run in either arm?  One that could not runs in neither,
 * so that the arms stay alike.
 */
static bool
suits_both_arms(PlannedStmt *stmt, const ServoRule *rule, const Terms *terms)
{
	static const ServoSettings none;
	const ServoSettings *plan = rule && rule->acts ? &rule->plan : &none;
	const ServoSettings *control = rule && rule->acts && !terms->is_watch ? &rule->execute : &none;

	if (!servo_may_alternate(servo_marked(stmt->invalItems, SERVO_MARK_ORDER),
							 servo_differing_knobs(control, &terms->candidate)))
		return false;
	return !servo_memory_may_run_short(plan->knobs | control->knobs | terms->candidate.knobs) ||
		(servo_memory_has_room(servo_extra_memory(stmt, plan, control)) &&
		 servo_memory_has_room(servo_extra_memory(stmt, plan, &terms->candidate)));
}

/*
 * Draw an arm if this execution may take part, and if so replace "execute",
 * the rule's execute settings, by the arm's.  The ticket must be blank.
 */
void
servo_draw(ServoExperimentSlot *slot, PlannedStmt *stmt, const ServoMatch *match,
		   ServoTicket *ticket, ServoSettings *execute)
{
	ServoExperiment *experiment = &slot->experiment;
	const ServoRule *rule = match->skip == SERVO_SKIP_RELATIONS ? NULL : match->rule;
	Terms		terms;
	bool		suitable;
	double		coin;

	if ((rule && match->skip != SERVO_SKIP_NONE) ||
		!read_terms(slot, stmt->queryId, rule, &terms) ||
		!servo_relations_match(stmt->invalItems, terms.relations, terms.nrelations) ||
		!servo_session_is_tunable())
		return;
	if (servo_client_has_set(terms.candidate.knobs))
	{
		servo_record_skip(stmt->queryId, SERVO_SKIP_CLIENT_SETTING);
		return;
	}

	suitable = suits_both_arms(stmt, rule, &terms);
	arrange_release_at_exit();

	/* Not the generator behind random(), whose sequence a client may rely on. */
	coin = pg_prng_double(&pg_global_prng_state);

	SpinLockAcquire(&slot->mutex);
	if (experiment->generation == terms.generation)
	{
		ticket->generation = terms.generation;
		ticket->is_watch = experiment->is_watch;
		ticket->control_share = breaker_control_share(&experiment->breaker,
													  experiment->control_share);
		ticket->is_candidate = coin >= ticket->control_share;
		ticket->slot = slot;

		if (suitable && ticket->control_share >= 1)
			experiment->calibrations++;
		else if (suitable && take_place(ticket, terms.max_concurrent))
			experiment->arms[ticket->is_candidate].starts++;
		else
		{
			experiment->undrawn++;
			ticket->slot = NULL;
		}
	}
	SpinLockRelease(&slot->mutex);

	if (ticket->slot && ticket->is_watch && !ticket->is_candidate)
		servo_clear_settings(execute);
	else if (ticket->slot && ticket->is_candidate)
		servo_copy_settings(execute, &terms.candidate);
}

/* Lock the ticket's experiment.  NULL, and no lock, if it has ended. */
static ServoExperiment *
begin_report(const ServoTicket *ticket, BreakerTrip *before)
{
	ServoExperiment *experiment = &ticket->slot->experiment;

	SpinLockAcquire(&ticket->slot->mutex);
	*before = experiment->breaker.trip;
	if (experiment->generation == ticket->generation)
		return experiment;
	SpinLockRelease(&ticket->slot->mutex);
	return NULL;
}

static void
end_report(const ServoTicket *ticket, BreakerTrip before)
{
	BreakerTrip after = ticket->slot->experiment.breaker.trip;
	int64		queryid = ticket->slot->experiment.queryid;

	SpinLockRelease(&ticket->slot->mutex);

	/* The statement and its context can hold parameter values. */
	if (after != before)
		ereport(LOG_SERVER_ONLY,
				errmsg("pgservo: %s for query %" PRId64 " in database %u stopped by the breaker: %s",
					   ticket->is_watch ? "rule" : "trial", queryid, MyDatabaseId,
					   servo_trip_name(after)),
				errhidestmt(true),
				errhidecontext(true));
}

/* The execution cannot run in the arm that it drew after all. */
void
servo_withdraw(ServoTicket *ticket)
{
	BreakerTrip before;
	ServoExperiment *experiment;

	servo_release_place(ticket);
	if (ticket->slot && (experiment = begin_report(ticket, &before)) != NULL)
	{
		if (ticket->control_share >= 1)
			experiment->calibrations--;
		else
			experiment->arms[ticket->is_candidate].starts--;
		experiment->undrawn++;
		end_report(ticket, before);
	}
	ticket->slot = NULL;
}

static void
add_time(ServoMoments *moments, double ms, double ln)
{
	moments->calls++;
	moments->sum_ms += ms;
	moments->sumsq_ms += ms * ms;
	moments->sum_ln += ln;
	moments->sumsq_ln += ln * ln;
}

static void
add_to_block(ServoExperiment *experiment, bool is_candidate, double ms, double ln)
{
	int64		calls = servo_drawn_calls(experiment);
	ServoMoments *block = experiment->blocks[calls / SERVO_BLOCK_CALLS % (SERVO_BLOCKS + 1)];

	if (calls % SERVO_BLOCK_CALLS == 0)
		block[0] = block[1] = (ServoMoments) {0};
	add_time(&block[is_candidate], ms, ln);
}

void
servo_report_completion(const ServoTicket *ticket, const ServoOutcome *outcome)
{
	double		ln = log(Max(outcome->ms, MIN_MS));
	bool		demanded = ticket->control_share >= 1;
	BreakerTrip before;
	ServoExperiment *experiment = begin_report(ticket, &before);

	if (experiment == NULL)
		return;

	/* The breaker demands controls when caches are cold or the load spikes. */
	if (!demanded)
	{
		ServoArmTotals *arm = &experiment->arms[ticket->is_candidate];

		if (ticket->is_watch)
			add_to_block(experiment, ticket->is_candidate, outcome->ms, ln);
		add_time(&arm->moments, outcome->ms, ln);
		arm->workers_planned += outcome->workers_planned;
		arm->workers_launched += outcome->workers_launched;
	}

	if (ticket->is_candidate)
		breaker_add_candidate(&experiment->breaker, ln);
	else
		breaker_add_control(&experiment->breaker, ln, demanded);
	end_report(ticket, before);
}

/* Call while the error is being handled.  It spends the ticket. */
void
servo_report_failure(ServoTicket *ticket, int sqlstate)
{
	BreakerTrip before;
	ServoExperiment *experiment;

	servo_release_place(ticket);
	if (ticket->slot && ticket->control_share < 1 &&
		(experiment = begin_report(ticket, &before)) != NULL)
	{
		ServoArmTotals *arm = &experiment->arms[ticket->is_candidate];

		arm->errors++;
		if (sqlstate == ERRCODE_QUERY_CANCELED)
		{
			arm->cancels++;
			breaker_add_cancel(&experiment->breaker, ticket->is_candidate,
							   ticket->control_share);
		}
		else if (ticket->is_candidate &&
				 ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_INSUFFICIENT_RESOURCES)
			breaker_trip(&experiment->breaker, BREAKER_RESOURCES);
		end_report(ticket, before);
	}
	ticket->slot = NULL;
}
