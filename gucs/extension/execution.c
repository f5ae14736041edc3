/*-------------------------------------------------------------------------
 *
 * execution.c
 *	  Following one execution: its settings, its time and its counters.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "execution.h"
#include "executor/executor.h"
#include "observe.h"

/* The executions that we follow, newest first.  Most are not among them. */
static dlist_head executions = DLIST_STATIC_INIT(executions);

static void
adopt_rule(ServoExecution *execution, const ServoMatch *match)
{
	execution->skip = match->skip;
	execution->applies = match->applies;
	execution->arm = match->applies ? SERVO_ARM_RULE : SERVO_ARM_NONE;
	execution->state[0] = '\0';
	servo_clear_settings(&execution->plan);
	servo_clear_settings(&execution->execute);

	if (match->rule)
		strlcpy(execution->state, match->rule->state, sizeof(execution->state));
	if (execution->has_rule && match->rule->valid)
	{
		servo_copy_settings(&execution->plan, &match->rule->plan);
		servo_copy_settings(&execution->execute, &match->rule->execute);
	}
}

static void
join_experiment(ServoExecution *execution, ServoExperimentSlot *slot, const ServoMatch *match)
{
	ServoTicket *ticket = &execution->ticket;

	servo_draw(slot, execution->stmt, match, ticket, &execution->execute);
	if (ticket->slot == NULL)
		return;
	execution->applies = true;
	execution->arm = !ticket->is_candidate ? SERVO_ARM_CONTROL :
		ticket->is_watch ? SERVO_ARM_RULE : SERVO_ARM_CANDIDATE;
}

/*
 * Decide how a statement will run.  Returns false, with as little work as
 * possible, if it is of no interest.
 */
bool
servo_execution_prepare(ServoExecution *execution, QueryDesc *query, int eflags,
						ServoCaller caller)
{
	PlannedStmt *stmt = query->plannedstmt;
	ServoMatch	match = servo_match_plan(stmt);
	ServoExperimentSlot *experiment = servo_find_experiment(stmt->queryId);
	bool		has_rule = match.rule != NULL && match.rule->acts;
	bool		observed = servo_is_observed(stmt->queryId);
	bool		counted = stmt->parallelModeNeeded || servo_marked_merge_join(stmt->invalItems);
	bool		explained = caller == SERVO_CALLER_EXPLAIN_SERVO;
	bool		real;

	if (!has_rule && !experiment && !observed && !counted && !explained)
		return false;

	real = stmt->queryId != 0 && !(eflags & EXEC_FLAG_EXPLAIN_ONLY) &&
		!servo_is_rehearsing();

	execution->query = query;
	execution->stmt = stmt;
	execution->ticket = (ServoTicket) {0};
	execution->recorded = real && servo_enabled && !servo_is_paused();
	execution->has_rule = has_rule;
	execution->counted = explained || (counted && execution->recorded);
	execution->observed = observed && execution->recorded && servo_session_is_tunable();
	execution->may_sample = caller == SERVO_CALLER_PLAIN && servo_nesting == 0;
	INSTR_TIME_SET_ZERO(execution->elapsed);
	adopt_rule(execution, &match);

	if (real && match.skip != SERVO_SKIP_NONE)
		servo_record_skip(stmt->queryId, match.skip);

	/*
	 * EXPLAIN's instrumentation would spoil the time.  A cursor may stay open
	 * for hours, and would keep other candidates from running.
	 */
	if (experiment && execution->recorded &&
		(caller == SERVO_CALLER_PLAIN || caller == SERVO_CALLER_WRAPPED))
		join_experiment(execution, experiment, &match);
	return true;
}

/* Runs when the executor's memory goes, which it does after an error too. */
static void
forget_execution(void *arg)
{
	ServoExecution *execution = arg;

	servo_release_place(&execution->ticket);
	dlist_delete(&execution->link);
}

/* Move a prepared execution into the memory of its started executor. */
ServoExecution *
servo_execution_keep(const ServoExecution *prepared)
{
	MemoryContext context = prepared->query->estate->es_query_cxt;
	ServoExecution *execution = MemoryContextAlloc(context, sizeof(ServoExecution));

	memcpy(execution, prepared, offsetof(ServoExecution, plan));
	servo_copy_settings(&execution->plan, &prepared->plan);
	servo_copy_settings(&execution->execute, &prepared->execute);

	execution->on_free.func = forget_execution;
	execution->on_free.arg = execution;
	MemoryContextRegisterResetCallback(context, &execution->on_free);
	dlist_push_head(&executions, &execution->link);
	return execution;
}

ServoExecution *
servo_execution_of(QueryDesc *query)
{
	dlist_iter	iter;

	dlist_foreach(iter, &executions)
	{
		ServoExecution *execution = dlist_container(ServoExecution, link, iter.cur);

		if (execution->query == query)
			return execution;
	}
	return NULL;
}

/* The newest execution of this plan. */
ServoExecution *
servo_execution_of_plan(PlannedStmt *stmt)
{
	dlist_iter	iter;

	dlist_foreach(iter, &executions)
	{
		ServoExecution *execution = dlist_container(ServoExecution, link, iter.cur);

		if (execution->stmt == stmt)
			return execution;
	}
	return NULL;
}

/*
 * Shut the executor down by calling "end", and record the execution.  The
 * shutdown is timed too: giving memory back is part of a setting's cost.
 */
void
servo_execution_end(ServoExecution *running, void (*end) (QueryDesc *))
{
	QueryDesc  *query = running->query;
	ServoOutcome outcome = {0};
	ServoExecution ended;
	bool		has_counts;
	instr_time	before;
	instr_time	after;

	has_counts = running->recorded && running->counted &&
		servo_plan_counters(query->planstate, outcome.counters);
	if (!running->recorded ||
		!(has_counts || running->has_rule || running->ticket.slot || running->observed ||
		  running->stmt->parallelModeNeeded))
	{
		end(query);
		return;
	}
	outcome.fingerprint = servo_fingerprint(running->stmt);
	outcome.workers_planned = query->estate->es_parallel_workers_to_launch;
	outcome.workers_launched = query->estate->es_parallel_workers_launched;

	/* "running" goes with the executor's memory. */
	memcpy(&ended, running, offsetof(ServoExecution, plan));
	INSTR_TIME_SET_CURRENT(before);
	end(query);
	INSTR_TIME_SET_CURRENT(after);
	INSTR_TIME_ACCUM_DIFF(ended.elapsed, after, before);
	outcome.ms = INSTR_TIME_GET_MILLISEC(ended.elapsed);

	servo_record_call(ended.stmt->queryId, ended.arm, &outcome);
	if (ended.ticket.slot)
		servo_report_completion(&ended.ticket, &outcome);
	if (ended.observed)
		servo_observe(query, &outcome, ended.may_sample, INSTR_TIME_GET_DOUBLE(after));
}
