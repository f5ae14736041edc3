/*-------------------------------------------------------------------------
 *
 * match.c
 *	  Which rule a statement gets, or why it gets none.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "experiment.h"
#include "nodes/miscnodes.h"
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
	ServoRule	rule = {.state = "rehearsal", .acts = true, .valid = true, .nrelations = -1};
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
stored_rule_skip(const ServoRule *rule, int64 queryid, List *marks)
{
	if (!servo_enabled)
		return SERVO_SKIP_DISABLED;
	if (servo_is_paused())
		return SERVO_SKIP_PAUSED;
	if (!servo_relations_match(marks, rule->relations, rule->nrelations))
		return SERVO_SKIP_RELATIONS;
	if (!rule->valid)
		return SERVO_SKIP_INVALID;
	if (!rule->pinned && !servo_session_is_tunable())
		return SERVO_SKIP_EXCLUDED;
	if (servo_is_suspended(queryid, rule))
		return SERVO_SKIP_SUSPENDED;
	return SERVO_SKIP_NONE;
}

/* Decide for a statement that is about to be planned. */
ServoMatch
servo_match(int64 queryid, List *marks)
{
	ServoMatch	match = {0};

	if (unlikely(rehearsal != NULL) && servo_nesting == 0)
		match.rule = rehearsal;
	else
	{
		match.rule = servo_find_rule(queryid);
		if (match.rule == NULL || !match.rule->acts)
			return match;
		match.skip = stored_rule_skip(match.rule, queryid, marks);
	}

	if (match.skip == SERVO_SKIP_NONE &&
		servo_client_has_set(match.rule->plan.knobs | match.rule->execute.knobs))
		match.skip = SERVO_SKIP_CLIENT_SETTING;
	match.applies = match.skip == SERVO_SKIP_NONE;
	return match;
}

static bool
is_same_plan(PlannedStmt *stmt, void *other)
{
	return stmt == other;
}

/*
 * Decide for a statement that is about to start.  Its plan may date from a
 * different decision, as when the client has SET or RESET something since.
 */
ServoMatch
servo_match_plan(PlannedStmt *stmt)
{
	ServoMatch	match = servo_match(stmt->queryId, stmt->invalItems);

	if (servo_planned_version(stmt->invalItems) != (match.applies ? match.rule->plan_version : 0))
	{
		servo_retire_plans(is_same_plan, stmt);
		if (match.applies)
			match.skip = SERVO_SKIP_CACHED_PLAN;
		match.applies = false;
	}
	return match;
}
