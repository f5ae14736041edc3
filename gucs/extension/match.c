/*-------------------------------------------------------------------------
 *
 * match.c
 *	  Which rule a statement gets, or why it gets none.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "experiment.h"
#include "guard.h"
#include "match.h"
#include "nodes/miscnodes.h"
#include "planner.h"
#include "utils/fmgrprotos.h"
#include "utils/plancache.h"

#define MAX_REHEARSAL_BYTES	4096

static const char *const skip_names[] = {
	[SERVO_SKIP_DISABLED] = "disabled",
	[SERVO_SKIP_PAUSED] = "paused",
	[SERVO_SKIP_RELATIONS] = "other_relations",
	[SERVO_SKIP_INVALID] = "invalid_settings",
	[SERVO_SKIP_EXCLUDED] = "excluded",
	[SERVO_SKIP_SUSPENDED] = "suspended",
	[SERVO_SKIP_CLIENT_SETTING] = "client_setting",
	[SERVO_SKIP_CACHED_PLAN] = "cached_plan",
	[SERVO_SKIP_ENVELOPE] = "outside_envelope",
	[SERVO_SKIP_PLAN_MODE] = "other_plan_mode",
	[SERVO_SKIP_CURSOR] = "cursor",
	[SERVO_SKIP_ROW_LIMIT] = "row_limit",
	[SERVO_SKIP_MEMORY] = "memory_budget",
};

static char *rehearsal_text;
static const ServoRule *rehearsal;

const char *
servo_skip_name(ServoSkip skip)
{
	return skip_names[skip];
}

/* Read one of the rehearsal's two members, and count it if it is there. */
static char *
parse_member(Jsonb *object, const char *key, ServoStage stage,
			 ServoSettings *settings, int *nfound)
{
	JsonbValue	member;

	if (!getKeyJsonValueFromContainer(&object->root, key, strlen(key), &member))
		return NULL;
	(*nfound)++;
	if (member.type != jbvBinary)
		return psprintf("\"%s\" must be a JSON object", key);
	return servo_parse_settings(member.val.binary.data, stage, settings);
}

static char *
parse_rehearsal(char *text, ServoRule *rule)
{
	ErrorSaveContext errors = {T_ErrorSaveContext};
	Datum		parsed;
	Jsonb	   *object;
	char	   *problem;
	int			nfound = 0;

	if (strlen(text) > MAX_REHEARSAL_BYTES)
		return psprintf("it is longer than %d bytes", MAX_REHEARSAL_BYTES);
	if (!DirectInputFunctionCallSafe(jsonb_in, text, InvalidOid, -1,
									 (Node *) &errors, &parsed) ||
		!JB_ROOT_IS_OBJECT(object = DatumGetJsonbP(parsed)))
		return "it is not a JSON object";

	if ((problem = parse_member(object, "settings", SERVO_STAGE_PLAN,
								&rule->plan, &nfound)) ||
		(problem = parse_member(object, "execute_settings", SERVO_STAGE_EXECUTE,
								&rule->execute, &nfound)))
		return problem;
	if (nfound != JB_ROOT_COUNT(object))
		return "its only keys are \"settings\" and \"execute_settings\"";

	rule->plan_version = servo_hash_settings(&rule->plan);
	return NULL;
}

static bool
check_rehearsal(char **newval, void **extra, GucSource source)
{
	ServoRule	rule = {
		.number = SERVO_REHEARSAL, .state = "rehearsal", .acts = true, .valid = true,
		.nrelations = -1
	};
	char	   *problem;

	if (**newval == '\0')
		return true;
	if ((problem = parse_rehearsal(*newval, &rule)) != NULL)
	{
		GUC_check_errmsg("invalid value for parameter \"pgservo.rehearsal\": %s", problem);
		return false;
	}
	if ((*extra = guc_malloc(LOG, sizeof(rule))) == NULL)
		return false;
	memcpy(*extra, &rule, sizeof(rule));
	return true;
}

static void
assign_rehearsal(const char *newval, void *extra)
{
	const ServoRule *next = extra;

	if ((rehearsal && rehearsal->plan_version) || (next && next->plan_version))
		ResetPlanCache();
	else if (rehearsal != next)
		servo_replan_for_rules();
	rehearsal = next;
}

void
servo_match_init(void)
{
	DefineCustomStringVariable("pgservo.rehearsal",
							   "Runs this session's top-level statements as if they had this rule.",
							   "A JSON object with the keys \"settings\" and \"execute_settings\".",
							   &rehearsal_text,
							   "",
							   PGC_USERSET,
							   GUC_NOT_IN_SAMPLE | GUC_DISALLOW_IN_FILE,
							   check_rehearsal, assign_rehearsal, NULL);
}

bool
servo_is_rehearsing(void)
{
	return rehearsal != NULL;
}

static ServoSkip
switch_skip(void)
{
	if (!servo_enabled)
		return SERVO_SKIP_DISABLED;
	return servo_is_paused() ? SERVO_SKIP_PAUSED : SERVO_SKIP_NONE;
}

static ServoSkip
client_skip(const ServoRule *rule)
{
	return servo_client_has_set(rule->plan.knobs | rule->execute.knobs) ?
		SERVO_SKIP_CLIENT_SETTING : SERVO_SKIP_NONE;
}

/* For a rule that acts, and whose relations match. */
static ServoSkip
stored_rule_skip(const ServoRule *rule, int64 queryid)
{
	if (switch_skip() != SERVO_SKIP_NONE)
		return switch_skip();
	if (!rule->valid)
		return SERVO_SKIP_INVALID;
	if (rule->pinned)
		return client_skip(rule);
	if (!servo_session_is_tunable())
		return SERVO_SKIP_EXCLUDED;
	if (servo_is_suspended(queryid, rule) || servo_guard_has_tripped(queryid, rule))
		return SERVO_SKIP_SUSPENDED;
	if (rule->plan.count > 0 && servo_fetches_with_limit(queryid))
		return SERVO_SKIP_ROW_LIMIT;
	return client_skip(rule);
}

static void
weigh(ServoOffer *offer, const ServoRule *rule, ServoSkip skip)
{
	if (offer->first == NULL)
	{
		offer->first = rule;
		offer->skip = skip;
	}
	if (skip != SERVO_SKIP_NONE || !rule->acts)
		return;

	offer->rules = lappend(offer->rules, unconstify(ServoRule *, rule));
	if (offer->version != 0 || rule->plan_version != 0)
		offer->version = hash_combine(hash_combine(offer->version, rule->plan_version),
									  rule->number * 2 + rule->pinned) | 1;
}

/* The rules that pass every test that needs no plan. */
ServoOffer
servo_offer(int64 queryid, List *marks)
{
	ServoOffer	offer = {0};
	bool		rehearsed = unlikely(rehearsal != NULL) && servo_nesting == 0;
	List	   *stored = rehearsed ? NIL : servo_find_rules(queryid);

	if ((stored == NIL && !rehearsed) || servo_marked(marks, SERVO_MARK_EXEMPT))
		return offer;
	if (rehearsed)
		weigh(&offer, rehearsal, client_skip(rehearsal));

	foreach_ptr(ServoRule, rule, stored)
	{
		if (!servo_relations_match(marks, rule->relations, rule->nrelations))
			continue;
		weigh(&offer, rule, rule->acts ? stored_rule_skip(rule, queryid) : SERVO_SKIP_NONE);

		/* A rule that holds everywhere hides the rest, even when it is skipped. */
		if (rule->envelope == NULL || !rule->acts)
			break;
	}

	if (offer.first == NULL && ((ServoRule *) linitial(stored))->acts)
	{
		offer.first = linitial(stored);
		offer.skip = switch_skip() != SERVO_SKIP_NONE ? switch_skip() : SERVO_SKIP_RELATIONS;
	}
	return offer;
}

const ServoRule *
servo_rule_numbered(List *rules, int32 number)
{
	foreach_ptr(ServoRule, rule, rules)
	{
		if (rule->number == number)
			return rule;
	}
	return NULL;
}

/*
 * Decide for a statement that is about to start.  Its plan may date from a
 * different offer, as when the client has SET or RESET something since.
 */
ServoMatch
servo_match_plan(PlannedStmt *stmt)
{
	List	   *marks = stmt->invalItems;
	ServoOffer	offer = servo_offer(stmt->queryId, marks);
	ServoMatch	match = {offer.first, offer.skip};
	uint32		planned = servo_marked(marks, SERVO_MARK_OFFER);

	if (likely(planned == 0 && offer.first == NULL))
		return match;

	servo_restore_cost(stmt);
	if (planned != offer.version)
	{
		servo_retire_plan(stmt);
		if (offer.rules != NIL)
			match = (ServoMatch) {linitial(offer.rules), SERVO_SKIP_CACHED_PLAN};
	}
	else if (offer.version != 0)
	{
		match.rule = servo_rule_numbered(offer.rules, servo_marked(marks, SERVO_MARK_RULE));
		match.skip = servo_marked(marks, SERVO_MARK_SKIP);
		match.is_control = servo_marked(marks, SERVO_MARK_CONTROL);

		/* These were decided for one execution. */
		if (match.is_control || match.skip == SERVO_SKIP_MEMORY)
			servo_retire_plan(stmt);
	}
	else if (offer.rules != NIL)
		match = (ServoMatch) {linitial(offer.rules), SERVO_SKIP_NONE};

	match.applies = match.rule && match.rule->acts && match.skip == SERVO_SKIP_NONE &&
		!match.is_control;
	list_free(offer.rules);
	return match;
}
