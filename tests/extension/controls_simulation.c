/*
 * Drives the shipped controls of a kept rule with simulated timings, for
 * test_controls.py.
 */
#include "controls.h"
#include "noise.h"

typedef struct Scenario
{
	const double *quantiles;	/* 65,536 of the standard normal */
	double		sigma;
	double		gain;			/* of the rule, in its proof */
	double		slowdown;		/* of the rule... */
	double		control_speedup;	/* ... and of its control... */
	int			harm_from;		/* ... from this execution on */
	int			executions;
	int			spikes;
	int			bar;
} Scenario;

/*
 * The number of executions from the change to a trip, or -1 if none came.
 * "cost" is the time that controls added, as a share of the time without them.
 */
int
run_controls(const Scenario *scenario, uint64_t seed, double *cost)
{
	Noise		noise = begin_noise(scenario->quantiles, scenario->sigma, scenario->spikes, seed);
	ControlsProof proof = {{1, 0}, 1, scenario->gain};
	double		clock = 0;
	double		without_controls = 0;
	Controls	controls;

	controls_init(&controls, &proof);
	for (int i = 0; i < scenario->executions; i++)
	{
		bool		harmed = i >= scenario->harm_from;
		double		load = exp(next_noise(&noise));
		double		rule_ms = load * (harmed ? scenario->slowdown : 1);
		double		control_ms = load * scenario->gain / (harmed ? scenario->control_speedup : 1);
		bool		is_control = controls_take(&controls, clock);
		double		ms = is_control ? control_ms : rule_ms;
		ControlsTime time = {ms, log(ms)};

		if (is_control)
			controls_add_control(&controls, time, 0, uniform(&noise.state));
		else
			controls_add_rule(&controls, time, scenario->bar, 0, uniform(&noise.state));
		clock += ms;
		without_controls += rule_ms;
		*cost = clock / without_controls - 1;
		if (controls.verdict != CONTROLS_NO_HARM)
			return harmed ? i + 1 - scenario->harm_from : 0;
	}
	return -1;
}
