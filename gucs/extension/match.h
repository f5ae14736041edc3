/*-------------------------------------------------------------------------
 *
 * match.h
 *	  Which rule a statement gets, or why it gets none.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_MATCH_H
#define PGSERVO_MATCH_H

#include "rules.h"

/* The number of the rule that pgservo.rehearsal makes. */
#define SERVO_REHEARSAL	(-1)

/* The rules in both of these are valid until the next lookup. */
typedef struct ServoOffer
{
	List	   *rules;			/* those that may act, the first choice first */
	uint32		version;		/* of that list; 0 if it cannot change a plan */
	const ServoRule *first;		/* the nearest rule in any state, or NULL */
	ServoSkip	skip;			/* why that one is not in the list */
} ServoOffer;

typedef struct ServoMatch
{
	const ServoRule *rule;		/* may be NULL */
	ServoSkip	skip;
	bool		applies;
	bool		is_control;		/* was it planned as the rule's control? */
} ServoMatch;

/* Was the rule proved by the tuner, rather than pinned or being rehearsed? */
static inline bool
servo_is_kept(const ServoRule *rule)
{
	return rule && rule->acts && !rule->pinned && rule->number != SERVO_REHEARSAL;
}

/* Can its plan differ from the stock plan of the same kind? */
static inline bool
servo_has_planner_settings(const ServoRule *rule)
{
	return (rule->plan.knobs & ~SERVO_KNOB(SERVO_PLAN_CACHE_MODE)) != 0;
}

extern void servo_match_init(void);
extern bool servo_is_rehearsing(void);
extern const char *servo_skip_name(ServoSkip skip);
extern const ServoRule *servo_rule_numbered(List *rules, int32 number);
extern ServoOffer servo_offer(int64 queryid, List *marks);
extern ServoMatch servo_match_plan(PlannedStmt *stmt);

#endif							/* PGSERVO_MATCH_H */
