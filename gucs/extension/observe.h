/*-------------------------------------------------------------------------
 *
 * observe.h
 *	  Statements that the daemon has asked about, and samples of them.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_OBSERVE_H
#define PGSERVO_OBSERVE_H

#include "datatype/timestamp.h"
#include "pgservo.h"
#include "row.h"
#include "storage/lwlock.h"

#define SERVO_SAMPLE_BYTES	16384

/* The session as it was when a statement started; it may change before the end. */
typedef struct ServoSender
{
	Oid			role;
	char	   *search_path;
} ServoSender;

/* One execution, with all that a replay needs.  sample.c knows the layout. */
typedef struct ServoSample
{
	int			length;			/* of "data"; 0 if there is no sample */
	int			nparams;
	double		ms;
	TimestampTz taken_at;
	char		data[SERVO_SAMPLE_BYTES];
} ServoSample;

/* observe.c */
extern Size servo_observations_size(void);
extern void servo_observations_attach(LWLock *lock);
extern bool servo_is_observed(int64 queryid);
extern void servo_observe(QueryDesc *query, const ServoOutcome *outcome, const ServoSender *sender,
						  double now);

/* sample.c */
extern bool servo_take_sample(QueryDesc *query, const ServoSender *sender, double ms,
							  ServoSample *sample);
extern void servo_add_sample(ServoRow *row, const ServoSample *sample);

#endif							/* PGSERVO_OBSERVE_H */
