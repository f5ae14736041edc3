/*-------------------------------------------------------------------------
 *
 * rules.c
 *	  This backend's copy of the rules and exclusions.
 *
 * The tables are read inside applications' statements, so reading them must
 * not wait, fail, or take part in the application's transaction.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_init_privs.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "rules.h"
#include "storage/lmgr.h"
#include "storage/sinval.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/*
 * A change is announced as a relcache invalidation of a quiet catalog: every
 * backend knows its OID, even one that has not yet seen our tables.  Only a
 * change that can alter a plan sends the second, which drops cached plans.
 */
#define CHANGE_SIGNAL	ExtensionRelationId
#define REPLAN_SIGNAL	InitPrivsRelationId

/* The leading columns of the two tables. */
enum
{
	RULE_QUERYID, RULE_SETTINGS, RULE_EXECUTE_SETTINGS, RULE_STATE, RULE_RELATIONS
};
static const Oid rule_columns[] = {INT8OID, JSONBOID, JSONBOID, TEXTOID, REGCLASSARRAYOID};
static const Oid exclusion_columns[] = {TEXTOID, TEXTOID};

/* Most rules never match in a given backend, so they are parsed on demand. */
typedef struct StoredRule
{
	char	   *state;
	Jsonb	   *settings;
	Jsonb	   *execute_settings;
	ArrayType  *relations;
	bool		changes_plan;
	List	   *parsed;
} StoredRule;

typedef struct RuleEntry
{
	int64		queryid;
	StoredRule *stored;
	char		status;
} RuleEntry;

#define SH_PREFIX		rulemap
#define SH_ELEMENT_TYPE	RuleEntry
#define SH_KEY_TYPE		int64
#define SH_KEY			queryid
#define SH_HASH_KEY(tb, key)	((uint32) murmurhash64(key))
#define SH_EQUAL(tb, a, b)		((a) == (b))
#define SH_SCOPE		static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

typedef struct RuleCache
{
	MemoryContext context;
	rulemap_hash *rules;		/* NULL if there are none */
	bool		installed;		/* is the extension in this database? */
	bool		changes_plans;	/* does any rule? */
	List	   *excluded_roles;
	List	   *excluded_applications;
} RuleCache;

static RuleCache cache;

/* As last seen.  It outlives the table, whose DROP may yet be rolled back. */
static Oid	rule_table = InvalidOid;

/* The cache is stale while these differ. */
static uint64 changes_announced = 1;
static uint64 changes_loaded = 0;

/* Might a plan have been made from a stale cache? */
static bool used_stale = false;

PG_FUNCTION_INFO_V1(pgservo_announce_change);

static void
on_relcache_change(Datum arg, Oid relid)
{
	if (relid == CHANGE_SIGNAL || relid == REPLAN_SIGNAL || relid == rule_table ||
		!OidIsValid(relid))
		changes_announced++;

	/* The table's own invalidation is how we hear that it has been dropped. */
	if (relid == REPLAN_SIGNAL)
		ResetPlanCache();
	else if (relid == rule_table)
		servo_replan_for_rules();
}

void
servo_rules_init(void)
{
	CacheRegisterRelcacheCallback(on_relcache_change, (Datum) 0);
}

static bool
state_acts(const char *state)
{
	return strcmp(state, "kept") == 0 || strcmp(state, "pinned") == 0;
}

static bool
changes_plan(const char *state, Jsonb *settings)
{
	return state_acts(state) && JB_ROOT_COUNT(settings) > 0;
}

static bool
has_columns(Relation table, const Oid *types, int count)
{
	TupleDesc	desc = RelationGetDescr(table);

	if (table->rd_rel->relkind != RELKIND_RELATION || desc->natts < count)
		return false;
	for (int i = 0; i < count; i++)
		if (TupleDescAttr(desc, i)->atttypid != types[i])
			return false;
	return true;
}

static bool
row_changes_plan(Relation table, HeapTuple row)
{
	bool		nulls[2];
	Datum		settings = heap_getattr(row, RULE_SETTINGS + 1, RelationGetDescr(table), &nulls[0]);
	Datum		state = heap_getattr(row, RULE_STATE + 1, RelationGetDescr(table), &nulls[1]);

	return !nulls[0] && !nulls[1] &&
		changes_plan(TextDatumGetCString(state), DatumGetJsonbP(settings));
}

/* Trigger on both tables.  Acts at commit, and reaches standbys. */
Datum
pgservo_announce_change(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;
	bool		replan = true;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called by the trigger manager");

	if (TRIGGER_FIRED_FOR_ROW(trigger->tg_event) &&
		has_columns(trigger->tg_relation, rule_columns, lengthof(rule_columns)))
		replan = row_changes_plan(trigger->tg_relation, trigger->tg_trigtuple) ||
			(TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) &&
			 row_changes_plan(trigger->tg_relation, trigger->tg_newtuple));
	CacheInvalidateRelcacheByRelid(replan ? REPLAN_SIGNAL : CHANGE_SIGNAL);
	return PointerGetDatum(NULL);
}

/* Have every backend of this node plan again, without WAL or a commit. */
void
servo_broadcast_replan(void)
{
	SharedInvalidationMessage message = {0};

	message.rc.id = SHAREDINVALRELCACHE_ID;
	message.rc.dbId = InvalidOid;
	message.rc.relId = REPLAN_SIGNAL;
	SendSharedInvalidMessages(&message, 1);
}

static bool
has_plan_rule(PlannedStmt *stmt, void *context)
{
	RuleEntry  *entry = rulemap_lookup(cache.rules, stmt->queryId);

	return entry && entry->stored->changes_plan;
}

/* Have this backend plan again where a rule can make a difference.  Cannot fail. */
void
servo_replan_for_rules(void)
{
	if (cache.changes_plans)
		servo_retire_plans(has_plan_rule, NULL);
}

/* Anyone who may create a schema could make a table of the same name. */
static Oid
find_table(const char *name)
{
	Oid			schema = get_namespace_oid("pgservo", true);
	Oid			relid = OidIsValid(schema) ? get_relname_relid(name, schema) : InvalidOid;
	Oid			extension = OidIsValid(relid) ? get_extension_oid("pgservo", true) : InvalidOid;

	if (!OidIsValid(extension) ||
		getExtensionOfObject(RelationRelationId, relid) != extension)
		return InvalidOid;
	return relid;
}

/*
 * Pass each row's leading columns to "take".  False if the table is locked.
 *
 * SnapshotSelf keeps the scan out of a serializable transaction's conflict
 * detection.  A commit during the scan can make it miss a row, but that
 * commit also announces a change.
 */
static bool
scan_table(Oid relid, const Oid *types, int count, RuleCache *into,
		   void (*take) (RuleCache *, Datum *, bool *))
{
	Relation	table;

	if (!OidIsValid(relid))
		return true;
	if (!ConditionalLockRelationOid(relid, AccessShareLock))
		return false;

	table = try_table_open(relid, NoLock);
	if (table && has_columns(table, types, count))
	{
		SysScanDesc scan = systable_beginscan(table, InvalidOid, false,
											  SnapshotSelf, 0, NULL);
		HeapTuple	tuple;

		while ((tuple = systable_getnext(scan)) != NULL)
		{
			Datum		values[lengthof(rule_columns)];
			bool		nulls[lengthof(rule_columns)];

			for (int i = 0; i < count; i++)
				values[i] = heap_getattr(tuple, i + 1, RelationGetDescr(table),
										 &nulls[i]);
			take(into, values, nulls);
		}
		systable_endscan(scan);
	}
	if (table)
		table_close(table, NoLock);
	UnlockRelationOid(relid, AccessShareLock);
	return true;
}

static void
take_rule(RuleCache *into, Datum *values, bool *nulls)
{
	StoredRule *stored;
	bool		found;

	if (nulls[RULE_QUERYID] || nulls[RULE_SETTINGS] || nulls[RULE_EXECUTE_SETTINGS] ||
		nulls[RULE_STATE])
		return;

	stored = palloc0_object(StoredRule);
	stored->settings = DatumGetJsonbPCopy(values[RULE_SETTINGS]);
	stored->execute_settings = DatumGetJsonbPCopy(values[RULE_EXECUTE_SETTINGS]);
	stored->state = TextDatumGetCString(values[RULE_STATE]);
	stored->changes_plan = changes_plan(stored->state, stored->settings);
	if (!nulls[RULE_RELATIONS])
		stored->relations = DatumGetArrayTypePCopy(values[RULE_RELATIONS]);

	if (into->rules == NULL)
		into->rules = rulemap_create(into->context, 64, NULL);
	rulemap_insert(into->rules, DatumGetInt64(values[RULE_QUERYID]), &found)->stored = stored;
	into->changes_plans |= stored->changes_plan;
}

static void
take_exclusion(RuleCache *into, Datum *values, bool *nulls)
{
	List	  **list;

	if (nulls[0] || nulls[1])
		return;
	list = strcmp(TextDatumGetCString(values[0]), "role") == 0 ?
		&into->excluded_roles : &into->excluded_applications;
	*list = lappend(*list, TextDatumGetCString(values[1]));
}

/* False if it cannot be done now; the old copy then stays in use. */
static bool
reload(void)
{
	RuleCache	fresh = {0};
	MemoryContext caller;
	Oid			table;
	bool		loaded;

	if (IsInParallelMode() || !IsTransactionState() || !ActiveSnapshotSet())
		return false;

	/* Under the caller's context until complete, so an error frees it. */
	fresh.context = AllocSetContextCreate(CurrentMemoryContext, "pgservo rules",
										  ALLOCSET_START_SMALL_SIZES);
	caller = MemoryContextSwitchTo(fresh.context);
	table = find_table("rule");
	fresh.installed = OidIsValid(table);
	if (fresh.installed)
		rule_table = table;
	loaded = scan_table(table, rule_columns, lengthof(rule_columns),
						&fresh, take_rule) &&
		scan_table(find_table("exclusion"), exclusion_columns,
				   lengthof(exclusion_columns), &fresh, take_exclusion);
	MemoryContextSwitchTo(caller);

	if (!loaded)
	{
		MemoryContextDelete(fresh.context);
		return false;
	}
	if (fresh.changes_plans)
		servo_find_cached_plans();
	MemoryContextSetParent(fresh.context, TopMemoryContext);
	if (cache.context)
		MemoryContextDelete(cache.context);
	cache = fresh;
	return true;
}

static pg_noinline void
refresh(void)
{
	uint64		announced = changes_announced;

	if (!reload())
	{
		used_stale = true;
		return;
	}
	changes_loaded = announced;
	if (used_stale)
		ResetPlanCache();
	used_stale = false;
}

static List *
parse_rule(const StoredRule *stored)
{
	MemoryContext caller = MemoryContextSwitchTo(cache.context);
	ServoRule  *rule = palloc0_object(ServoRule);
	List	   *rules = list_make1(rule);

	rule->number = 1;
	rule->state = stored->state;
	rule->pinned = strcmp(rule->state, "pinned") == 0;
	rule->acts = state_acts(rule->state);
	rule->valid =
		!servo_parse_settings(&stored->settings->root, SERVO_STAGE_PLAN, &rule->plan) &&
		!servo_parse_settings(&stored->execute_settings->root, SERVO_STAGE_EXECUTE,
							  &rule->execute);

	rule->nrelations = -1;
	if (stored->relations && array_contains_nulls(stored->relations))
		rule->valid = false;
	else if (stored->relations)
	{
		rule->nrelations = ArrayGetNItems(ARR_NDIM(stored->relations),
										  ARR_DIMS(stored->relations));
		rule->relations = (Oid *) ARR_DATA_PTR(stored->relations);
	}

	rule->plan_version = servo_hash_settings(&rule->plan);
	rule->version = hash_combine(rule->plan_version, servo_hash_settings(&rule->execute));
	for (int i = 0; i < rule->nrelations; i++)
		rule->version = hash_combine(rule->version, rule->relations[i]);
	rule->version = hash_combine(rule->version, string_hash(rule->state, NAMEDATALEN)) | 1;

	/* Retiring a rule that was on trial must end the trial. */
	if (!rule->acts && strcmp(rule->state, "trial") != 0)
		rule->version = 0;

	MemoryContextSwitchTo(caller);
	return rules;
}

/*
 * A query id's rules in any state: pinned, then kept, then on trial, then the
 * rest; within each, those that name relations first, and then by number.
 * The list and the rules are valid until the next call.
 */
List *
servo_find_rules(int64 queryid)
{
	RuleEntry  *entry;

	if (unlikely(changes_loaded != changes_announced))
		refresh();
	if (cache.rules == NULL || (entry = rulemap_lookup(cache.rules, queryid)) == NULL)
		return NULL;

	if (entry->stored->parsed == NULL)
		entry->stored->parsed = parse_rule(entry->stored);
	return entry->stored->parsed;
}

static bool
is_listed(List *names, const char *name)
{
	foreach_ptr(char, listed, names)
	{
		if (name && strcmp(listed, name) == 0)
			return true;
	}
	return false;
}

/*
 * May the daemon's rules, trials and observation touch this session?  Not if
 * it is excluded, nor once the extension is gone.  Call servo_find_rules first.
 */
bool
servo_session_is_tunable(void)
{
	if (!cache.installed || is_listed(cache.excluded_applications, application_name))
		return false;
	return cache.excluded_roles == NIL ||
		(!is_listed(cache.excluded_roles, GetUserNameFromId(GetSessionUserId(), true)) &&
		 !is_listed(cache.excluded_roles, GetUserNameFromId(GetOuterUserId(), true)));
}
