/*-------------------------------------------------------------------------
 *
 * cached.c
 *	  Keeping this backend's prepared statements in step with the rules.
 *
 * The plan cache offers only to drop every plan, and even then each statement
 * remembers what its custom and generic plans cost.  Costs estimated under a
 * rule would go on deciding between the two after the rule had gone.  So we
 * need the statements themselves.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "pgservo.h"
#include "utils/hsearch.h"
#include "utils/plancache.h"

#define foreach_source(iter)	dlist_foreach(iter, saved_sources())
#define source_at(iter)			dlist_container(CachedPlanSource, node, (iter).cur)

/* The settings that a statement was last planned with. */
typedef struct LastPlanned
{
	int64		queryid;
	uint32		plan_version;
} LastPlanned;

/* Only statements last planned under a rule are here. */
static HTAB *last_planned;

/*
 * plancache.c keeps its list of saved statements to itself.  But the list is
 * circular and grows at the tail, so a new member points at its head.
 */
static dlist_head *
saved_sources(void)
{
	static dlist_head *head;

	if (head == NULL)
	{
		CachedPlanSource *probe = CreateCachedPlan(NULL, "", CMDTAG_UNKNOWN);

		CompleteCachedPlan(probe, NIL, NULL, NULL, 0, NULL, NULL, 0, false);
		SaveCachedPlan(probe);
		head = dlist_container(dlist_head, head, probe->node.next);
		DropCachedPlan(probe);
	}
	return head;
}

/* Call where an error is harmless, before any call where it is not. */
void
servo_find_cached_plans(void)
{
	(void) saved_sources();
}

/* Have the generic plans that pass the test made again before their next use. */
void
servo_retire_plans(bool (*test) (PlannedStmt *, void *), void *context)
{
	dlist_iter	iter;

	foreach_source(iter)
	{
		CachedPlan *plan = source_at(iter)->gplan;

		foreach_node(PlannedStmt, stmt, plan ? plan->stmt_list : NIL)
		{
			if (test(stmt, context))
				plan->is_valid = false;
		}
	}
}

static void
forget_costs(int64 queryid)
{
	dlist_iter	iter;

	foreach_source(iter)
	{
		CachedPlanSource *source = source_at(iter);

		foreach_node(Query, query, source->query_list)
		{
			if (query->queryId != queryid)
				continue;
			source->generic_cost = -1;
			source->total_custom_cost = 0;
			source->num_custom_plans = 0;
		}
	}
}

/*
 * A statement is about to be planned with these settings.  If they are not
 * those of last time, its choice of custom or generic plans starts afresh.
 */
void
servo_note_planning(int64 queryid, uint32 plan_version)
{
	LastPlanned *last;

	if (last_planned == NULL)
	{
		HASHCTL		control = {.keysize = sizeof(int64), .entrysize = sizeof(LastPlanned)};

		if (plan_version == 0)
			return;
		last_planned = hash_create("pgservo planned", 16, &control, HASH_ELEM | HASH_BLOBS);
	}

	last = hash_search(last_planned, &queryid, HASH_FIND, NULL);
	if (plan_version == (last ? last->plan_version : 0))
		return;

	forget_costs(queryid);
	last = hash_search(last_planned, &queryid, plan_version ? HASH_ENTER : HASH_REMOVE, NULL);
	if (plan_version)
		last->plan_version = plan_version;
}
