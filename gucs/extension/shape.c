/*-------------------------------------------------------------------------
 *
 * shape.c
 *	  Reading a plan tree: its fingerprint, and what it asks of the server.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "pgservo.h"

typedef void (*PlanVisitor) (Plan *plan, void *context);

typedef struct Shape
{
	PlannedStmt *stmt;
	List	   *children;		/* their hashes, as integers */
} Shape;

static void
visit_list(List *plans, PlanVisitor visit, void *context)
{
	foreach_ptr(Plan, plan, plans)
	{
		if (plan)
			visit(plan, context);
	}
}

static void
visit_children(Plan *plan, PlanVisitor visit, void *context)
{
	check_stack_depth();
	if (plan->lefttree)
		visit(plan->lefttree, context);
	if (plan->righttree)
		visit(plan->righttree, context);

	if (IsA(plan, Append))
		visit_list(((Append *) plan)->appendplans, visit, context);
	else if (IsA(plan, MergeAppend))
		visit_list(((MergeAppend *) plan)->mergeplans, visit, context);
	else if (IsA(plan, BitmapAnd))
		visit_list(((BitmapAnd *) plan)->bitmapplans, visit, context);
	else if (IsA(plan, BitmapOr))
		visit_list(((BitmapOr *) plan)->bitmapplans, visit, context);
	else if (IsA(plan, CustomScan))
		visit_list(((CustomScan *) plan)->custom_plans, visit, context);
	else if (IsA(plan, SubqueryScan))
		visit(((SubqueryScan *) plan)->subplan, context);
}

static void
find_merge_join(Plan *plan, void *found)
{
	if (IsA(plan, MergeJoin))
		*(bool *) found = true;
	else
		visit_children(plan, find_merge_join, found);
}

bool
servo_has_merge_join(PlannedStmt *stmt)
{
	bool		found = false;

	find_merge_join(stmt->planTree, &found);
	visit_list(stmt->subplans, find_merge_join, &found);
	return found;
}

/* Partitions are all alike: which ones are read depends on the parameters. */
static uint32
hash_scan(PlannedStmt *stmt, Plan *plan, Oid index)
{
	RangeTblEntry *rte = rt_fetch(((Scan *) plan)->scanrelid, stmt->rtable);

	return rte->perminfoindex == 0 ? 0 : hash_combine(rte->relid, index);
}

/* What tells two nodes of one type apart, leaving out costs and constants. */
static uint32
hash_details(PlannedStmt *stmt, Plan *plan)
{
	switch (nodeTag(plan))
	{
		case T_SeqScan:
		case T_BitmapHeapScan:
			return hash_scan(stmt, plan, InvalidOid);
		case T_IndexScan:
			return hash_scan(stmt, plan, ((IndexScan *) plan)->indexid);
		case T_IndexOnlyScan:
			return hash_scan(stmt, plan, ((IndexOnlyScan *) plan)->indexid);
		case T_BitmapIndexScan:
			return hash_scan(stmt, plan, ((BitmapIndexScan *) plan)->indexid);
		case T_NestLoop:
		case T_MergeJoin:
		case T_HashJoin:
			return ((Join *) plan)->jointype;
		case T_Agg:
			return hash_combine(((Agg *) plan)->aggstrategy, ((Agg *) plan)->aggsplit);
		case T_SetOp:
			return ((SetOp *) plan)->strategy;
		case T_Gather:
			return ((Gather *) plan)->num_workers;
		case T_GatherMerge:
			return ((GatherMerge *) plan)->num_workers;
		default:
			return 0;
	}
}

static uint32
hash_in_order(uint32 hash, List *hashes)
{
	foreach_int(next, hashes)
		hash = murmurhash32(hash_combine(hash, next));
	return hash;
}

/* Add the hash of this subtree to its parent's list. */
static void
hash_plan(Plan *plan, void *context)
{
	Shape	   *parent = context;
	Shape		shape = {parent->stmt, NIL};
	uint32		hash = 0;

	visit_children(plan, hash_plan, &shape);
	if (IsA(plan, Append) || IsA(plan, MergeAppend))
	{
		/* The set of its children, so that one partition equals many. */
		List	   *distinct = list_concat_unique_int(NIL, shape.children);

		foreach_int(child, distinct)
			hash += child;
		list_free(distinct);
	}
	else
	{
		hash = murmurhash32(nodeTag(plan) * 2 + plan->parallel_aware);
		hash = hash_combine(hash, murmurhash32(hash_details(shape.stmt, plan)));
		hash = hash_in_order(hash, shape.children);
	}
	list_free(shape.children);
	parent->children = lappend_int(parent->children, hash);
}

/* A hash of the plan's shape, to be compared within one database. */
int64
servo_fingerprint(PlannedStmt *stmt)
{
	Shape		shape = {stmt, NIL};
	uint32		hash;

	hash_plan(stmt->planTree, &shape);
	visit_list(stmt->subplans, hash_plan, &shape);
	hash = hash_in_order(0, shape.children);
	list_free(shape.children);
	return hash;
}

typedef struct DemandSearch
{
	ServoDemand demand;
	int			processes;		/* that run the node being visited */
	int			most_processes;
} DemandSearch;

static void
add_demand(Plan *plan, void *context)
{
	DemandSearch *search = context;
	int			processes = search->processes;
	int			workers = 0;
	int			hash_tables = 0;
	int			buffers = 0;

	switch (nodeTag(plan))
	{
		case T_Gather:
			workers = ((Gather *) plan)->num_workers;
			break;
		case T_GatherMerge:
			workers = ((GatherMerge *) plan)->num_workers;
			break;
		case T_Agg:
			hash_tables = ((Agg *) plan)->aggstrategy == AGG_HASHED ||
				((Agg *) plan)->aggstrategy == AGG_MIXED;
			buffers = 1;		/* for DISTINCT and ORDER BY in an aggregate */
			break;
		case T_SetOp:
			hash_tables = ((SetOp *) plan)->strategy == SETOP_HASHED;
			break;
		case T_Hash:
		case T_Memoize:
			hash_tables = 1;
			break;
		case T_Sort:
		case T_IncrementalSort:
		case T_Material:
		case T_WindowAgg:
		case T_CteScan:
		case T_FunctionScan:
		case T_TableFuncScan:
		case T_RecursiveUnion:
		case T_BitmapHeapScan:
			buffers = 1;
			break;
		default:
			break;
	}
	search->demand.workers += workers;
	search->demand.hash_tables += hash_tables * processes;
	search->demand.buffers += buffers * processes;

	search->processes += workers;
	search->most_processes = Max(search->most_processes, search->processes);
	visit_children(plan, add_demand, search);
	search->processes = processes;
}

/* An upper bound: a subplan that workers could run is taken to run in them. */
ServoDemand
servo_plan_demand(PlannedStmt *stmt)
{
	DemandSearch search = {.processes = 1, .most_processes = 1};

	add_demand(stmt->planTree, &search);
	foreach_ptr(Plan, subplan, stmt->subplans)
	{
		if (subplan == NULL)
			continue;
		search.processes = subplan->parallel_safe ? search.most_processes : 1;
		add_demand(subplan, &search);
	}
	return search.demand;
}
