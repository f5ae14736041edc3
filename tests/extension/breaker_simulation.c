/*
 * Drives the shipped breaker with simulated timings, for test_breaker.py.
 * Half a billion executions are too many for a loop in Python.
 */
#include "breaker.h"
#include "noise.h"

typedef struct Scenario
{
	const double *quantiles;	/* 65,536 of the standard normal */
	double		sigma;
	double		control_share;	/* below 0.5 means a kept rule */
	double		slowdown;		/* of the candidate... */
	int			harm_from;		/* ... from this execution on */
	int			executions;
	int			spikes;			/* do both arms have spells of 5x? */
} Scenario;

/* The number of harmed candidate executions before a trip, or -1 if none came. */
int
run_timings(const Scenario *scenario, uint64_t seed)
{
	Noise		noise = begin_noise(scenario->quantiles, scenario->sigma, scenario->spikes, seed);
	double		harm = log(scenario->slowdown);
	int			harmed = 0;
	Breaker		breaker;

	breaker_init(&breaker, scenario->control_share < 0.5);
	for (int i = 0; i < scenario->executions; i++)
	{
		double		share = breaker_control_share(&breaker, scenario->control_share);
		double		time = next_noise(&noise);

		if (uniform(&noise.state) < share)
			breaker_add_control(&breaker, time, share >= 1);
		else
		{
			harmed += i >= scenario->harm_from;
			breaker_add_candidate(&breaker, time + (i >= scenario->harm_from ? harm : 0));
		}
		if (breaker.trip != BREAKER_CLOSED)
			return harmed;
	}
	return -1;
}

/*
 * The number of the candidate's cancellations before a trip, or -1 if none
 * came.  Each arm is cancelled with its own probability.
 */
int
run_cancellations(double control_share, double of_control, double of_candidate,
				  int executions, uint64_t seed)
{
	uint64_t	state = next_bits(&seed);
	int			cancels = 0;
	Breaker		breaker;

	breaker_init(&breaker, control_share < 0.5);
	for (int i = 0; i < executions; i++)
	{
		double		share = breaker_control_share(&breaker, control_share);
		bool		candidate = uniform(&state) >= share;

		if (uniform(&state) < (candidate ? of_candidate : of_control))
		{
			cancels += candidate;
			breaker_add_cancel(&breaker, candidate, share);
		}
		else if (candidate)
			breaker_add_candidate(&breaker, 0);
		else
			breaker_add_control(&breaker, 0, share >= 1);
		if (breaker.trip != BREAKER_CLOSED)
			return cancels;
	}
	return -1;
}
