/*-------------------------------------------------------------------------
 *
 * scope.c
 *	  Putting settings in force for the length of one hook.
 *
 * Cursors interleave, so nothing stays pushed between two hooks.  A statement
 * that starts inside another gets the session's values back first.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/parallel.h"
#include "miscadmin.h"
#include "pgservo.h"
#include "port/pg_bitutils.h"
#include "utils/guc_tables.h"

/*
 * SET and its relatives never use this context, so together with the source
 * it tells our values from the client's, also on the GUC stack and in workers.
 */
#define OUR_CONTEXT		PGC_BACKEND
#define IS_OURS(v)		((v)->source == PGC_S_SESSION && (v)->scontext == OUR_CONTEXT)

#define WORKER_BRIEF	"pgservo.session_values"

#define foreach_knob(knob, set) \
	for (ServoKnobSet knob##_rest = (set), knob; \
		 knob##_rest != 0 && (knob = pg_rightmost_one_pos64(knob##_rest), true); \
		 knob##_rest &= knob##_rest - 1)

/* Number of hooks that we are inside. */
int			servo_nesting = 0;

/* The knobs that stand at a rule's value now. */
static ServoKnobSet held = 0;

/*
 * Workers inherit the rule's values but not the GUC stack, so the leader
 * passes the values beneath in a hidden setting, as "knob value knob value".
 */
static char *worker_brief;
static ServoSettings briefed;

void
servo_scope_init(void)
{
	DefineCustomStringVariable(WORKER_BRIEF,
							   "Passes the values that a rule hides to parallel workers.",
							   NULL,
							   &worker_brief,
							   "",
							   PGC_USERSET,
							   GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE,
							   NULL, NULL, NULL);
}

static bool
is_clients(config_handle *handle)
{
	return handle->source >= PGC_S_CLIENT && !IS_OURS(handle);
}

bool
servo_client_has_set(ServoKnobSet knobs)
{
	foreach_knob(knob, knobs)
	{
		if (is_clients(servo_knob_handle(knob)))
			return true;
	}
	return false;
}

static void
push(config_handle *handle, const char *value)
{
	(void) set_config_with_handle(handle->name, handle, value, OUR_CONTEXT,
								  PGC_S_SESSION, GetUserId(), GUC_ACTION_SAVE,
								  true, DEBUG1, false);
}

static void
read_brief(void)
{
	const char *rest = worker_brief;
	int			length;

	servo_clear_settings(&briefed);
	while (briefed.count < SERVO_MAX_SETTINGS)
	{
		ServoSetting *item = &briefed.items[briefed.count];

		if (sscanf(rest, "%hhu %30s%n", &item->knob, item->value, &length) != 2 ||
			servo_knob_handle(item->knob) == NULL)
			break;
		briefed.knobs |= SERVO_KNOB(item->knob);
		briefed.count++;
		rest += length;
	}
}

/* Find the value that lies beneath ours.  False if the value is not ours. */
static bool
session_value(int knob, char value[SERVO_VALUE_SIZE])
{
	config_handle *handle = servo_knob_handle(knob);
	GucStack   *stack = handle->stack;

	if (!IS_OURS(handle))
		return false;

	for (int i = 0; i < briefed.count; i++)
		if (briefed.items[i].knob == knob)
		{
			strlcpy(value, briefed.items[i].value, SERVO_VALUE_SIZE);
			return true;
		}

	while (stack && IS_OURS(stack))
		stack = stack->prev;
	if (stack == NULL)
		return false;

	if (handle->vartype == PGC_BOOL)
		strlcpy(value, stack->prior.val.boolval ? "on" : "off", SERVO_VALUE_SIZE);
	else if (handle->vartype == PGC_INT)
		snprintf(value, SERVO_VALUE_SIZE, "%d", stack->prior.val.intval);
	else
		snprintf(value, SERVO_VALUE_SIZE, "%.17g", stack->prior.val.realval);
	return true;
}

static void
push_settings(const ServoSettings *settings)
{
	for (int i = 0; settings && i < settings->count; i++)
	{
		config_handle *handle = servo_knob_handle(settings->items[i].knob);

		/* The client can SET it between two fetches from a cursor. */
		if (!is_clients(handle))
			push(handle, settings->items[i].value);
	}
}

/*
 * Hide the enclosing statement's rule, and put these settings in force; the
 * second win.  Either may be NULL.  Call servo_scope_leave afterwards, or
 * servo_scope_unwind on an error.
 */
void
servo_scope_enter(ServoScope *scope, const ServoSettings *first,
				  const ServoSettings *second)
{
	ServoKnobSet wanted = (first ? first->knobs : 0) | (second ? second->knobs : 0);

	scope->guc_level = 0;
	scope->outer_held = held;
	scope->pushed = held | wanted;

	if (scope->pushed != 0)
	{
		scope->guc_level = NewGUCNestLevel();
		foreach_knob(knob, held & ~wanted)
		{
			char		value[SERVO_VALUE_SIZE];

			if (session_value(knob, value))
				push(servo_knob_handle(knob), value);
		}
		push_settings(first);
		push_settings(second);
		held = wanted;
	}
	else if (servo_nesting == 0 && IsParallelWorker())
	{
		read_brief();
		held = briefed.knobs;
	}
	servo_nesting++;
}

/* Call in a scope that may launch workers. */
void
servo_scope_brief_workers(ServoScope *scope)
{
	StringInfoData brief;

	if (scope->guc_level == 0 || IsParallelWorker())
		return;

	initStringInfo(&brief);
	foreach_knob(knob, held)
	{
		char		value[SERVO_VALUE_SIZE];

		if (session_value(knob, value))
			appendStringInfo(&brief, "%d %s ", (int) knob, value);
	}
	push(get_config_handle(WORKER_BRIEF), brief.data);
	pfree(brief.data);
}

void
servo_scope_leave(ServoScope *scope)
{
	servo_scope_unwind(scope);
	if (scope->guc_level == 0)
		return;

	/*
	 * A SET LOCAL inside the statement has shared our stack entry.  Hand the
	 * entry over, so that the value lasts as it would without a rule.
	 */
	foreach_knob(knob, scope->pushed)
	{
		config_handle *handle = servo_knob_handle(knob);
		GucStack   *stack = handle->stack;

		if (!IS_OURS(handle) && stack && stack->state == GUC_SAVE &&
			stack->nest_level == scope->guc_level)
			stack->state = GUC_LOCAL;
	}

	/*
	 * As a commit: an abort would also undo the statement's own set_config(),
	 * on which row-level security may depend.
	 */
	AtEOXact_GUC(true, scope->guc_level);
}

/* After an error, the (sub)transaction's abort pops the values. */
void
servo_scope_unwind(const ServoScope *scope)
{
	servo_nesting--;
	held = scope->outer_held;
}
