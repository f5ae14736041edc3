/*-------------------------------------------------------------------------
 *
 * plan.c
 *	  What we note on a plan, and what we read from it.
 *
 * The executor must know which relations the query named and which rule the
 * planner followed.  The range table cannot say: pruning, inlining and constant
 * folding all change it.  So we leave marks in the plan's invalItems, a list
 * that is copied with the plan, and in which an item with a negative cache id
 * matches no invalidation.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parsetree.h"
#include "pgservo.h"

/* A mark's cache id is MARK_BASE plus some of these bits. */
#define MARK_BASE		(-0x53560000)
#define MARK_RELATION	0x01	/* the value is a relation's OID */
#define MARK_NAMED		0x02	/* ... in the statement's own text */
#define MARK_TABLE		0x04	/* ... that is not a view */
#define MARK_PLANNED	0x08	/* the value is a rule's plan_version */
#define MARK_BITS		0x0F

typedef struct RelationSearch
{
	List	   *marks;
	bool		in_view;
} RelationSearch;

typedef void (*PlanVisitor) (Plan *plan, void *context);

typedef struct Shape
{
	PlannedStmt *stmt;
	List	   *children;		/* their hashes, as integers */
} Shape;

static List *
add_mark(List *marks, int bits, uint32 value)
{
	PlanInvalItem *mark = makeNode(PlanInvalItem);

	mark->cacheId = MARK_BASE + bits;
	mark->hashValue = value;
	return lappend(marks, mark);
}

static bool
is_mark(const PlanInvalItem *item, int bit)
{
	return (item->cacheId & ~MARK_BITS) == MARK_BASE && (item->cacheId & bit) != 0;
}

static bool find_relations(Node *node, RelationSearch *search);

static void
find_in_range_entry(RangeTblEntry *rte, RelationSearch *search)
{
	bool		in_view = search->in_view;
	bool		is_view = rte->relkind == RELKIND_VIEW;

	if ((rte->rtekind == RTE_RELATION || rte->rtekind == RTE_SUBQUERY) &&
		OidIsValid(rte->relid))
		search->marks = add_mark(search->marks,
								 MARK_RELATION | (in_view ? 0 : MARK_NAMED) |
								 (is_view ? 0 : MARK_TABLE),
								 rte->relid);

	/* A plain table holds only policies, which depend on the role. */
	if (rte->rtekind == RTE_RELATION)
		return;
	search->in_view |= is_view;
	range_table_entry_walker(rte, find_relations, search, QTW_IGNORE_JOINALIASES);
	search->in_view = in_view;
}

static bool
find_relations(Node *node, RelationSearch *search)
{
	Query	   *query = (Query *) node;

	if (node == NULL || IsA(node, WithCheckOption))
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, find_relations, search);

	check_stack_depth();
	foreach_node(RangeTblEntry, rte, query->rtable)
		find_in_range_entry(rte, search);
	if (query->hasSubLinks || query->cteList != NIL)
		query_tree_walker(query, find_relations, search, QTW_IGNORE_RANGE_TABLE);
	return false;
}

/* Marks for the tables and views of a rewritten query, before planning. */
List *
servo_mark_relations(Query *query)
{
	RelationSearch search = {0};

	find_relations((Node *) query, &search);
	return search.marks;
}

List *
servo_mark_planned(List *marks, uint32 plan_version)
{
	return plan_version ? add_mark(marks, MARK_PLANNED, plan_version) : marks;
}

uint32
servo_planned_version(List *marks)
{
	foreach_node(PlanInvalItem, item, marks)
	{
		if (is_mark(item, MARK_PLANNED))
			return item->hashValue;
	}
	return 0;
}

/* The OIDs, each once. */
List *
servo_marked_relations(List *marks)
{
	List	   *relations = NIL;

	foreach_node(PlanInvalItem, item, marks)
	{
		if (is_mark(item, MARK_RELATION))
			relations = list_append_unique_oid(relations, item->hashValue);
	}
	return relations;
}

/* Are the relations marked with this bit the same set as those given? */
static bool
same_relations(List *marks, int bit, const Oid *relations, int count)
{
	foreach_node(PlanInvalItem, item, marks)
	{
		bool		given = !is_mark(item, bit);

		for (int i = 0; i < count && !given; i++)
			given = relations[i] == item->hashValue;
		if (!given)
			return false;
	}
	for (int i = 0; i < count; i++)
	{
		bool		marked = false;

		foreach_node(PlanInvalItem, item, marks)
			marked |= is_mark(item, bit) && item->hashValue == relations[i];
		if (!marked)
			return false;
	}
	return true;
}

/*
 * EXPLAIN lists views and their tables both, which is the strictest.  A person
 * may as well list what the statement names, or the tables that it reads.
 */
bool
servo_relations_match(List *marks, const Oid *relations, int count)
{
	return count < 0 ||
		same_relations(marks, MARK_RELATION, relations, count) ||
		same_relations(marks, MARK_NAMED, relations, count) ||
		same_relations(marks, MARK_TABLE, relations, count);
}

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
