/*-------------------------------------------------------------------------
 *
 * breaker.c
 *	  Stops a harmful candidate within a few executions.
 *
 * A cumulative sum of log-likelihood ratios raises an alarm when the candidate
 * looks ten times slower than the control.  A load spike looks the same, so an
 * alarm is checked against fresh control executions before it trips.
 *
 * The callers hold a spinlock: no loops of unknown length, no library calls.
 *
 *-------------------------------------------------------------------------
 */
#include "breaker.h"

#define WARM_UP			10		/* controls before the first candidate */
#define WINDOW			64		/* controls that the average remembers */
#define LN_HARM			2.3		/* ln 10, the slowdown that we look for */
#define MIN_VARIANCE	0.01
#define MAX_STEP		3.0		/* so that no few outliers raise an alarm */
#define ALARM			15.0
#define CHECKS			3
#define LN_TRIP_RATIO	0.6931471805599453	/* ln 2 */
#define SPLIT			200
#define CANCEL_ALARM	3
#define CANCEL_STAKE	0.9
#define CANCEL_TRIP		200.0

static double
larger(double a, double b)
{
	return a > b ? a : b;
}

void
breaker_init(Breaker *breaker, bool kept)
{
	*breaker = (Breaker) {.kept = kept, .cancel_odds = 1};
}

/* The first reason stays. */
void
breaker_trip(Breaker *breaker, BreakerTrip reason)
{
	if (breaker->trip == BREAKER_CLOSED)
		breaker->trip = reason;
}

/* The next execution's chance of being a control.  1 demands one. */
double
breaker_control_share(const Breaker *breaker, double usual)
{
	if (breaker->controls < WARM_UP || breaker->checks_left > 0)
		return 1;
	return breaker->split_left > 0 ? 0.5 : usual;
}

static void
begin_split(Breaker *breaker)
{
	breaker->split_left = SPLIT;
	breaker->cancel_odds = 1;
	breaker->cancels_in_a_row = 0;
}

static void
count_toward_split(Breaker *breaker)
{
	if (breaker->split_left > 0)
		breaker->split_left--;
}

static void
settle_alarm(Breaker *breaker)
{
	double		sum = 0;

	for (int i = 0; i < BREAKER_RECENT; i++)
		sum += breaker->recent[i];

	breaker->score = 0;
	if (!breaker->checks_can_trip)
		begin_split(breaker);
	else if (sum / BREAKER_RECENT > breaker->slowest_check + LN_TRIP_RATIO)
		breaker_trip(breaker, BREAKER_SLOWDOWN);
}

/*
 * Only a demanded control checks an alarm.  One that was already running may
 * date from before the spike.
 */
void
breaker_add_control(Breaker *breaker, double time, bool demanded)
{
	double		deviation = time - breaker->mean;
	double		weight;

	if (breaker->controls < WINDOW)
		breaker->controls++;
	weight = 1.0 / breaker->controls;
	breaker->mean += weight * deviation;
	breaker->variance = (1 - weight) * (breaker->variance + weight * deviation * deviation);
	breaker->last_control = time;

	count_toward_split(breaker);
	if (demanded && breaker->checks_left > 0)
	{
		breaker->slowest_check = breaker->checks_left == CHECKS ?
			time : larger(breaker->slowest_check, time);
		if (--breaker->checks_left == 0)
			settle_alarm(breaker);
	}
}

void
breaker_add_candidate(Breaker *breaker, double time)
{
	double		reference = larger(breaker->mean, breaker->last_control);
	double		step = LN_HARM * (time - reference - LN_HARM / 2) /
		larger(breaker->variance, MIN_VARIANCE);

	breaker->cancels_in_a_row = 0;

	/* It was running when the alarm came; the evidence is closed. */
	if (breaker->checks_left > 0)
		return;

	breaker->recent[breaker->next_recent] = time;
	breaker->next_recent = (breaker->next_recent + 1) % BREAKER_RECENT;

	step = step > MAX_STEP ? MAX_STEP : larger(step, -MAX_STEP);
	breaker->score = larger(0, breaker->score + step);
	if (breaker->score >= ALARM)
	{
		/* A kept rule has too few controls to be judged by its first alarm. */
		breaker->checks_left = CHECKS;
		breaker->checks_can_trip = !breaker->kept || breaker->split_left > 0;
	}
	count_toward_split(breaker);
}

/*
 * A cancelled execution has no time, so bet on its arm.  The bet is fair only
 * at 50/50, to which a run of cancellations sends a kept rule.
 */
void
breaker_add_cancel(Breaker *breaker, bool candidate, double control_share)
{
	if (control_share == 0.5)
	{
		breaker->cancel_odds *= candidate ? 1 + CANCEL_STAKE : 1 - CANCEL_STAKE;
		if (breaker->cancel_odds >= CANCEL_TRIP)
			breaker_trip(breaker, BREAKER_CANCELLATIONS);
	}
	else if (candidate && breaker->split_left == 0 &&
			 ++breaker->cancels_in_a_row >= CANCEL_ALARM)
		begin_split(breaker);
}
