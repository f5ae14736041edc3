/*-------------------------------------------------------------------------
 *
 * rules.h
 *	  This backend's copy of the rules.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_RULES_H
#define PGSERVO_RULES_H

#include "datatype/timestamp.h"
#include "envelope.h"
#include "pgservo.h"

typedef struct ServoRule
{
	int32		number;			/* among the rules of its query id */
	const char *state;
	bool		acts;			/* kept or pinned */
	bool		pinned;
	bool		valid;			/* can this server apply it? */
	uint32		version;		/* hash of its number, state, settings,
								 * envelope and relations; 0 if it neither
								 * acts nor is on trial */
	uint32		plan_version;	/* hash of "plan" and the envelope; 0 if it
								 * has neither */
	TimestampTz changed_at;
	int			nrelations;		/* -1 matches all */
	Oid		   *relations;
	ServoEnvelope *envelope;	/* NULL holds everywhere */
	Jsonb	   *evidence;		/* may be NULL */
	ServoSettings plan;
	ServoSettings execute;
} ServoRule;

extern void servo_rules_init(void);
extern List *servo_find_rules(int64 queryid);
extern bool servo_session_is_tunable(void);
extern void servo_replan_for_rules(void);
extern void servo_broadcast_replan(void);

#endif							/* PGSERVO_RULES_H */
