/*-------------------------------------------------------------------------
 *
 * pgservo.h
 *	  Declarations shared by the library's files.  README.md gives the design.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_H
#define PGSERVO_H

#include "executor/execdesc.h"
#include "nodes/parsenodes.h"
#include "storage/lwlock.h"
#include "utils/guc.h"
#include "utils/jsonb.h"

/* pgservo.c */

extern bool servo_enabled;
extern bool servo_preloaded;

extern void servo_require_preload(void);

/* pause.c */

extern Size servo_pause_size(void);
extern void servo_pause_attach(LWLock *lock);
extern void servo_carry_pause(void);
extern bool servo_is_paused(void);

/* knobs.c: the allow-list */

#define SERVO_MAX_SETTINGS	32
#define SERVO_VALUE_SIZE	31

typedef enum ServoStage
{
	SERVO_STAGE_PLAN,			/* "settings" */
	SERVO_STAGE_EXECUTE,		/* "execute_settings" */
} ServoStage;

/* A set of positions in the allow-list. */
typedef uint64 ServoKnobSet;

#define SERVO_KNOB(knob)	(UINT64CONST(1) << (knob))

/* The allow-list starts with the settings that the library itself reads. */
enum
{
	SERVO_WORK_MEM,
	SERVO_HASH_MEM_MULTIPLIER,
	SERVO_TUPLE_QUEUE_SIZE,
	SERVO_TUPLE_BATCH_SIZE,
	SERVO_TUPLE_SPILL_RATIO,
	SERVO_PLAN_CACHE_MODE,
};

/* These act only under a Gather, whose rows come in no set order anyway. */
#define SERVO_QUEUE_KNOBS \
	(SERVO_KNOB(SERVO_TUPLE_QUEUE_SIZE) | SERVO_KNOB(SERVO_TUPLE_BATCH_SIZE) | \
	 SERVO_KNOB(SERVO_TUPLE_SPILL_RATIO))

typedef struct ServoSetting
{
	double		number;			/* the value, in the setting's own unit */
	uint8		knob;			/* position in the allow-list */
	char		value[SERVO_VALUE_SIZE];
} ServoSetting;

/* Checked settings.  Free of pointers, so fit for shared memory. */
typedef struct ServoSettings
{
	ServoKnobSet knobs;
	int			count;
	ServoSetting items[SERVO_MAX_SETTINGS];
} ServoSettings;

extern const char *servo_knob_name(int knob);
extern config_handle *servo_knob_handle(int knob);
extern double servo_value_number(config_handle *handle, const char *value);
extern char *servo_parse_settings(JsonbContainer *object, ServoStage stage,
								  ServoSettings *settings);
extern void servo_require_settings(Jsonb *object, ServoStage stage,
								   ServoSettings *settings);
extern uint32 servo_hash_settings(const ServoSettings *settings);
extern const ServoSetting *servo_find_setting(const ServoSettings *settings, int knob);
extern ServoKnobSet servo_differing_knobs(const ServoSettings *a, const ServoSettings *b);

static inline void
servo_clear_settings(ServoSettings *settings)
{
	settings->knobs = 0;
	settings->count = 0;
}

static inline void
servo_copy_settings(ServoSettings *to, const ServoSettings *from)
{
	memcpy(to, from,
		   offsetof(ServoSettings, items) + from->count * sizeof(ServoSetting));
}

/* scope.c: putting settings in force for the length of one hook */

/* The values of an enclosing statement's rule, while they are set aside. */
typedef struct ServoHidden
{
	ServoKnobSet outer_held;
	ServoKnobSet knobs;
	double		values[sizeof(ServoKnobSet) * BITS_PER_BYTE];
} ServoHidden;

typedef struct ServoScope
{
	int			guc_level;		/* 0 if nothing was pushed */
	ServoKnobSet pushed;
	ServoHidden hidden;
} ServoScope;

extern int	servo_nesting;

extern void servo_scope_init(void);
extern bool servo_client_has_set(ServoKnobSet knobs);
extern double servo_session_value(int knob);
extern bool servo_rule_is_in_force(void);
extern void servo_hide_rule(ServoHidden *hidden);
extern void servo_restore_rule(const ServoHidden *hidden);
extern void servo_scope_enter(ServoScope *scope, const ServoSettings *first,
							  const ServoSettings *second);
extern void servo_scope_brief_workers(ServoScope *scope);
extern void servo_scope_leave(ServoScope *scope);
extern void servo_scope_unwind(const ServoScope *scope);

/* function.c: keeping a rule out of the functions that its statement calls */

extern void servo_functions_init(void);

/* cached.c: prepared statements */

extern void servo_find_cached_plans(void);
extern void servo_retire_plans(bool (*test) (PlannedStmt *, void *), void *context);
extern bool servo_is_replanned(const char *text);
extern void servo_retire_plan(PlannedStmt *stmt);
extern void servo_note_planning(int64 queryid, List *marks, uint32 cost_version);

/* Why a rule does not act.  match.c has the names. */
typedef enum ServoSkip
{
	SERVO_SKIP_NONE,
	SERVO_SKIP_DISABLED,
	SERVO_SKIP_PAUSED,
	SERVO_SKIP_RELATIONS,
	SERVO_SKIP_INVALID,
	SERVO_SKIP_EXCLUDED,
	SERVO_SKIP_SUSPENDED,
	SERVO_SKIP_CLIENT_SETTING,
	SERVO_SKIP_CACHED_PLAN,
	SERVO_SKIP_ENVELOPE,
	SERVO_SKIP_PLAN_MODE,
	SERVO_SKIP_CURSOR,
	SERVO_SKIP_ROW_LIMIT,
	SERVO_SKIP_MEMORY,
} ServoSkip;

/* order.c: whether a statement's rows can depend on its plan */

typedef enum ServoOrder
{
	SERVO_ORDER_UNKNOWN,		/* nobody asked when it was planned */
	SERVO_ORDER_HARMLESS,
	SERVO_ORDER_LIMIT,
	SERVO_ORDER_DISTINCT_ON,
	SERVO_ORDER_WINDOW,
	SERVO_ORDER_AGGREGATE,
	SERVO_ORDER_FUNCTION,
	SERVO_ORDER_WRITE,
} ServoOrder;

extern ServoOrder servo_examine_order(Query *query);
extern const char *servo_order_name(ServoOrder order);

/* May one statement run now with these settings and now without? */
static inline bool
servo_may_alternate(ServoOrder order, ServoKnobSet knobs)
{
	return order == SERVO_ORDER_HARMLESS || (knobs & ~SERVO_QUEUE_KNOBS) == 0;
}

/* keys.c: what a query's sort keys determine */

extern bool servo_keys_fix_values(Query *query, List *keys, List *values, bool before_grouping);
extern bool servo_keys_fix_row(Query *query, List *keys);

/* cursor.c: clients that fetch a few rows at a time */

extern bool servo_cursor_still_works(PlannedStmt *stock, PlannedStmt *ruled, int options);
extern bool servo_fetches_with_limit(int64 queryid);
extern void servo_note_limited_fetch(int64 queryid, bool parallel);
extern void servo_note_fetch(int64 queryid, bool limited, bool stopped_early);

/* plan.c: marks on a plan */

/* Where they are kept in shared memory; a rule may have more. */
#define SERVO_MAX_RELATIONS	128

/* What a mark can say.  One that is absent reads as 0. */
typedef enum ServoMark
{
	SERVO_MARK_EXEMPT,			/* no rule may act on it */
	SERVO_MARK_OFFER,			/* the version of the offer that was weighed */
	SERVO_MARK_RULE,			/* the number of the rule that it is about */
	SERVO_MARK_SKIP,			/* why that was not followed */
	SERVO_MARK_CONTROL,			/* ... or that this is its control */
	SERVO_MARK_SLOW_START,		/* the first row comes later than on stock */
	SERVO_MARK_PLANNING_US,		/* what it took, if it is for one execution */
	SERVO_MARK_REPLANNING_US,	/* ... and if it is to be cached */
	SERVO_MARK_ORDER,
	SERVO_MARK_MERGE_JOIN,
	SERVO_MARK_REPORT,			/* the serial number of its ServoReport */
	SERVO_MARK_COST_HIGH,		/* the halves of its true cost */
	SERVO_MARK_COST_LOW,
} ServoMark;

extern List *servo_mark(List *marks, ServoMark mark, uint32 value);
extern uint32 servo_marked(List *marks, ServoMark mark);
extern void servo_rename_mark(List *marks, ServoMark from, ServoMark to);
extern List *servo_mark_relations(Query *query);
extern uint32 servo_hash_relations(List *marks);
extern List *servo_marked_relations(List *marks);
extern bool servo_relations_match(List *marks, const Oid *relations, int count);

/* shape.c: reading a plan tree */

typedef void (*ServoPlanVisitor) (Plan *plan, void *context);

extern void servo_visit_children(Plan *plan, ServoPlanVisitor visit, void *context);
extern bool servo_has_merge_join(PlannedStmt *stmt);
extern int64 servo_fingerprint(PlannedStmt *stmt);

/* demand.c: what a plan asks of the server */

/* Memory users are counted once for each process that runs them. */
typedef struct ServoDemand
{
	int			workers;
	int			hash_tables;
	int			buffers;
} ServoDemand;

extern ServoDemand servo_plan_demand(PlannedStmt *stmt);

/* memory.c: the server-wide budget for what rules add */

/* An amount that never fits. */
#define SERVO_NO_ROOM	PG_UINT64_MAX

extern void servo_memory_init(void);
extern Size servo_memory_size(void);
extern void servo_memory_attach(void);
extern uint64 servo_extra_memory(PlannedStmt *stmt, const ServoSettings *first,
								 const ServoSettings *second);
extern bool servo_memory_may_run_short(ServoKnobSet knobs);
extern bool servo_memory_has_room(uint64 bytes);
extern bool servo_reserve_memory(uint64 bytes);
extern void servo_release_memory(uint64 *bytes);

/* counters.c: the patched server's counters */

#define SERVO_NUM_COUNTERS	11

typedef struct ServoCounterInfo
{
	const char *column;			/* in stat_queries and EXPLAIN */
	const char *core_name;		/* where the server's name differs */
	enum
	{
		SERVO_SUM, SERVO_MIN, SERVO_MAX
	}			combine;
	bool		is_time;		/* microseconds, shown as milliseconds */
} ServoCounterInfo;

extern const ServoCounterInfo servo_counters[SERVO_NUM_COUNTERS];

extern bool servo_counters_init(void);
extern int	servo_counters_eflag(void);
extern bool servo_counter_exists(int counter);
extern bool servo_node_counter(PlanState *node, int counter, int64 *value);
extern bool servo_plan_counters(PlanState *root, int64 *totals);
extern void servo_combine_counter(int counter, int64 *total, int64 value);

/* stats.c: totals per statement */

typedef enum ServoArm
{
	SERVO_ARM_NONE,				/* no rule acted */
	SERVO_ARM_RULE,
	SERVO_ARM_CONTROL,
	SERVO_ARM_CANDIDATE,
} ServoArm;

/* What one completed execution adds to the totals. */
typedef struct ServoOutcome
{
	double		ms;
	int64		fingerprint;
	int64		workers_planned;
	int64		workers_launched;
	int64		counters[SERVO_NUM_COUNTERS];
} ServoOutcome;

extern int	servo_max_stats;

extern void servo_stats_init(void);
extern Size servo_stats_size(void);
extern void servo_stats_attach(void);
extern void servo_record_call(int64 queryid, ServoArm arm,
							  const ServoOutcome *outcome);
extern void servo_record_skip(int64 queryid, ServoSkip skip);

/* vacuum.c: the latest VACUUM of each table */

extern void servo_vacuums_init(void);
extern Size servo_vacuums_size(void);
extern void servo_vacuums_attach(LWLock *lock);

/* hooks.c */

extern void servo_hooks_init(void);
extern void servo_request_explain(bool wanted);

/* explain.c */

extern void servo_explain_init(void);

#endif							/* PGSERVO_H */
