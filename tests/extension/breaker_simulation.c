/*
 * Drives the shipped breaker with simulated timings, for test_breaker.py.
 *
 * Log time is sigma * e + 0.1 * u, tripled with probability 0.02, where both
 * arms share the slow drift u.  Half a billion executions are too many for a
 * loop in Python.
 */
#include <math.h>
#include <stdint.h>

#include "breaker.h"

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

/* SplitMix64 */
static uint64_t
next_bits(uint64_t *state)
{
	uint64_t	z = (*state += 0x9E3779B97F4A7C15);

	z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
	z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
	return z ^ (z >> 31);
}

static double
uniform(uint64_t *state)
{
	return (next_bits(state) >> 11) * 0x1p-53;
}

static double
normal(const Scenario *scenario, uint64_t *state)
{
	return scenario->quantiles[next_bits(state) >> 48];
}

/* The number of harmed candidate executions before a trip, or -1 if none came. */
int
run_timings(const Scenario *scenario, uint64_t seed)
{
	uint64_t	state = next_bits(&seed);
	double		drift = normal(scenario, &state);
	double		harm = log(scenario->slowdown);
	bool		in_spike = false;
	int			harmed = 0;
	Breaker		breaker;

	breaker_init(&breaker, scenario->control_share < 0.5);
	for (int i = 0; i < scenario->executions; i++)
	{
		double		share = breaker_control_share(&breaker, scenario->control_share);
		double		time;

		drift = 0.99 * drift + 0.141 * normal(scenario, &state);
		if (scenario->spikes && uniform(&state) < (in_spike ? 0.02 : 0.001))
			in_spike = !in_spike;
		time = scenario->sigma * normal(scenario, &state) + 0.1 * drift +
			(uniform(&state) < 0.02 ? log(3) : 0) + (in_spike ? log(5) : 0);

		if (uniform(&state) < share)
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
