/*-------------------------------------------------------------------------
 *
 * hooks.c
 *	  The executor and utility hooks.
 *
 * Every hook opens a scope, also for a statement with no rule, because it may
 * be running inside one that has.  Parallel workers do no more than that: they
 * carry the leader's query id and inherit its settings.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/parallel.h"
#include "execution.h"
#include "executor/executor.h"
#include "tcop/utility.h"

static ExecutorStart_hook_type next_start;
static ExecutorRun_hook_type next_run;
static ExecutorFinish_hook_type next_finish;
static ExecutorEnd_hook_type next_end;
static ProcessUtility_hook_type next_utility;

/* The utility statement that wraps the queries at one nesting level. */
typedef struct Wrapper
{
	ServoCaller caller;
	int			nesting;
	bool		exempt;			/* from rules */
} Wrapper;

static Wrapper wrapper = {SERVO_CALLER_PLAIN, 0};

/* One visit to the executor. */
typedef struct Visit
{
	ServoExecution *execution;	/* NULL if we do not follow it */
	ServoScope	scope;
} Visit;

/* How the statement that is being planned or started came to be run. */
ServoCaller
servo_caller(void)
{
	return wrapper.nesting == servo_nesting ? wrapper.caller : SERVO_CALLER_PLAIN;
}

bool
servo_caller_is_exempt(void)
{
	return wrapper.nesting == servo_nesting && wrapper.exempt;
}

static inline void
begin_visit(Visit *visit, ServoExecution *execution, bool with_settings)
{
	visit->execution = execution;
	if (execution)
		INSTR_TIME_SET_CURRENT(execution->began);

	if (execution && execution->applies && with_settings)
		servo_scope_enter(&visit->scope, &execution->plan, &execution->execute);
	else
		servo_scope_enter(&visit->scope, NULL, NULL);
}

static inline void
end_visit(Visit *visit)
{
	servo_scope_leave(&visit->scope);
	if (visit->execution)
		servo_stop_clock(visit->execution);
}

/* Call in PG_CATCH. */
pg_noreturn static void
fail_visit(Visit *visit)
{
	servo_scope_unwind(&visit->scope);
	if (visit->execution)
		servo_execution_fail(visit->execution, geterrcode());
	PG_RE_THROW();
}

static void
servo_start(QueryDesc *query, int eflags)
{
	ServoExecution prepared;
	Visit		visit;

	if (!IsParallelWorker() && servo_execution_prepare(&prepared, query, eflags, servo_caller()))
		begin_visit(&visit, &prepared, true);
	else
		begin_visit(&visit, NULL, false);

	PG_TRY();
	{
		bool		counted = visit.execution && prepared.counted;

		next_start(query, counted ? eflags | servo_counters_eflag() : eflags);
		if (visit.execution)
			visit.execution = servo_execution_keep(&prepared);
	}
	PG_CATCH();
	{
		fail_visit(&visit);
	}
	PG_END_TRY();
	end_visit(&visit);
}

static void
servo_run(QueryDesc *query, ScanDirection direction, uint64 count)
{
	Visit		visit;

	begin_visit(&visit, servo_execution_of(query), true);
	PG_TRY();
	{
		if (query->plannedstmt->parallelModeNeeded)
			servo_scope_brief_workers(&visit.scope);
		next_run(query, direction, count);
	}
	PG_CATCH();
	{
		fail_visit(&visit);
	}
	PG_END_TRY();
	end_visit(&visit);

	if (visit.execution)
		servo_execution_fetched(visit.execution, count);
}

static void
servo_finish(QueryDesc *query)
{
	bool		runs_nodes = query->plannedstmt->hasModifyingCTE;
	bool		does_work = runs_nodes || query->operation != CMD_SELECT;
	Visit		visit;

	/* Triggers need timing but no settings, and a plain SELECT needs neither. */
	begin_visit(&visit, does_work ? servo_execution_of(query) : NULL, runs_nodes);
	PG_TRY();
	{
		next_finish(query);
	}
	PG_CATCH();
	{
		fail_visit(&visit);
	}
	PG_END_TRY();
	end_visit(&visit);
}

static void
servo_end(QueryDesc *query)
{
	ServoExecution *execution = servo_execution_of(query);

	if (execution)
		servo_execution_end(execution, next_end);
	else
		next_end(query);
}

/*
 * Is this only a way to run a query?  If so, the query is no more nested than
 * the statement itself.
 */
static bool
is_wrapper(Node *statement, ServoCaller *caller)
{
	switch (nodeTag(statement))
	{
		case T_ExecuteStmt:
		case T_FetchStmt:
			return true;
		case T_ExplainStmt:
			*caller = SERVO_CALLER_EXPLAIN;
			return true;
		case T_CopyStmt:
			*caller = SERVO_CALLER_WRAPPED;
			return ((CopyStmt *) statement)->query != NULL;
		case T_DeclareCursorStmt:
			*caller = SERVO_CALLER_CURSOR;
			return true;
		case T_CreateTableAsStmt:
			*caller = SERVO_CALLER_WRAPPED;
			return true;
		default:
			return false;
	}
}

/*
 * CREATE MATERIALIZED VIEW runs its query as stored, with no id and so with no
 * rule.  EXPLAIN must not show it with one.
 */
static bool
explains_materialized_view(Node *statement)
{
	Node	   *inner = IsA(statement, ExplainStmt) ? ((ExplainStmt *) statement)->query : NULL;

	if (inner && IsA(inner, Query))
		inner = ((Query *) inner)->utilityStmt;
	return inner && IsA(inner, CreateTableAsStmt) &&
		((CreateTableAsStmt *) inner)->objtype == OBJECT_MATVIEW;
}

static void
servo_utility(PlannedStmt *stmt, const char *text, bool read_only_tree,
			  ProcessUtilityContext context, ParamListInfo params,
			  QueryEnvironment *env, DestReceiver *dest, QueryCompletion *qc)
{
	const Wrapper outer = wrapper;
	ServoCaller caller = SERVO_CALLER_PLAIN;
	const bool	nests = !is_wrapper(stmt->utilityStmt, &caller);
	ServoScope	scope;

	if (nests)
		servo_scope_enter(&scope, NULL, NULL);
	else
		wrapper = (Wrapper) {caller, servo_nesting, explains_materialized_view(stmt->utilityStmt)};

	PG_TRY();
	{
		next_utility(stmt, text, read_only_tree, context, params, env, dest, qc);
	}
	PG_CATCH();
	{
		wrapper = outer;
		if (nests)
			servo_scope_unwind(&scope);
		PG_RE_THROW();
	}
	PG_END_TRY();

	wrapper = outer;
	if (nests)
		servo_scope_leave(&scope);
}

/* The running EXPLAIN has the SERVO option. */
void
servo_request_explain(bool wanted)
{
	if (wrapper.caller >= SERVO_CALLER_EXPLAIN)
		wrapper.caller = wanted ? SERVO_CALLER_EXPLAIN_SERVO : SERVO_CALLER_EXPLAIN;
}

void
servo_hooks_init(void)
{
	next_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = servo_start;
	next_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	ExecutorRun_hook = servo_run;
	next_finish = ExecutorFinish_hook ? ExecutorFinish_hook : standard_ExecutorFinish;
	ExecutorFinish_hook = servo_finish;
	next_end = ExecutorEnd_hook ? ExecutorEnd_hook : standard_ExecutorEnd;
	ExecutorEnd_hook = servo_end;
	next_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = servo_utility;
}
