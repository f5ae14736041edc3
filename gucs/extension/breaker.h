/*-------------------------------------------------------------------------
 *
 * breaker.h
 *	  Stops a harmful candidate within a few executions.
 *
 * Nothing here depends on PostgreSQL, so that simulations can run this very code.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_BREAKER_H
#define PGSERVO_BREAKER_H

#include <stdbool.h>

#define BREAKER_RECENT	5

typedef enum BreakerTrip
{
	BREAKER_CLOSED,
	BREAKER_SLOWDOWN,
	BREAKER_RESOURCES,
	BREAKER_CANCELLATIONS,
} BreakerTrip;

/* Times are natural logarithms, of any one unit. */
typedef struct Breaker
{
	BreakerTrip trip;
	bool		kept;			/* is the candidate a rule already proved? */

	/* What the control is like. */
	int			controls;		/* stops counting at the averaging window */
	double		mean;
	double		variance;
	double		last_control;

	/* The evidence against the candidate. */
	double		score;
	double		recent[BREAKER_RECENT];
	int			next_recent;
	double		cancel_odds;
	int			cancels_in_a_row;

	/* After an alarm. */
	int			checks_left;	/* control executions still wanted */
	double		slowest_check;
	bool		checks_can_trip;
	int			split_left;		/* executions of a kept rule still at 50/50 */
} Breaker;

extern void breaker_init(Breaker *breaker, bool kept);
extern double breaker_control_share(const Breaker *breaker, double usual);
extern void breaker_add_control(Breaker *breaker, double time, bool demanded);
extern void breaker_add_candidate(Breaker *breaker, double time);
extern void breaker_add_cancel(Breaker *breaker, bool candidate, double control_share);
extern void breaker_trip(Breaker *breaker, BreakerTrip reason);

#endif							/* PGSERVO_BREAKER_H */
