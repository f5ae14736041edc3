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

typedef struct ServoSetting
{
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
extern char *servo_parse_settings(JsonbContainer *object, ServoStage stage,
								  ServoSettings *settings);
extern void servo_require_settings(Jsonb *object, ServoStage stage,
								   ServoSettings *settings);
extern uint32 servo_hash_settings(const ServoSettings *settings);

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

typedef struct ServoScope
{
	int			guc_level;		/* 0 if nothing was pushed */
	ServoKnobSet pushed;
	ServoKnobSet outer_held;
} ServoScope;

extern int	servo_nesting;

extern void servo_scope_init(void);
extern bool servo_client_has_set(ServoKnobSet knobs);
extern void servo_scope_enter(ServoScope *scope, const ServoSettings *first,
							  const ServoSettings *second);
extern void servo_scope_brief_workers(ServoScope *scope);
extern void servo_scope_leave(ServoScope *scope);
extern void servo_scope_unwind(const ServoScope *scope);

/* cached.c: prepared statements */

extern void servo_find_cached_plans(void);
extern void servo_retire_plans(bool (*test) (PlannedStmt *, void *), void *context);
extern void servo_note_planning(int64 queryid, uint32 plan_version);

/* match.c: which rule a statement gets */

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
} ServoSkip;

typedef struct ServoMatch
{
	const struct ServoRule *rule;		/* valid until the next lookup; may be NULL */
	ServoSkip	skip;
	bool		applies;
} ServoMatch;

extern void servo_match_init(void);
extern bool servo_is_rehearsing(void);
extern const char *servo_skip_name(ServoSkip skip);
extern ServoMatch servo_match(int64 queryid, List *marks);
extern ServoMatch servo_match_plan(PlannedStmt *stmt);

/* plan.c: marks on a plan */

/* Where they are kept in shared memory; a rule may have more. */
#define SERVO_MAX_RELATIONS	128

extern List *servo_mark_relations(Query *query);
extern List *servo_mark_planned(List *marks, uint32 plan_version);
extern uint32 servo_planned_version(List *marks);
extern List *servo_mark_merge_join(List *marks);
extern bool servo_marked_merge_join(List *marks);
extern List *servo_marked_relations(List *marks);
extern bool servo_relations_match(List *marks, const Oid *relations, int count);

/* shape.c: reading a plan tree */

/* Memory users are counted once for each process that runs them. */
typedef struct ServoDemand
{
	int			workers;
	int			hash_tables;
	int			buffers;
} ServoDemand;

extern ServoDemand servo_plan_demand(PlannedStmt *stmt);
extern bool servo_has_merge_join(PlannedStmt *stmt);
extern int64 servo_fingerprint(PlannedStmt *stmt);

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
