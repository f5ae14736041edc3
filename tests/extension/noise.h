/*
 * Simulated timings.  Log time is sigma * e + 0.1 * u, tripled with probability
 * 0.02, where both arms share the slow drift u and any spell of 5x.
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Noise
{
	const double *quantiles;	/* 65,536 of the standard normal */
	double		sigma;
	bool		spikes;
	uint64_t	state;
	double		drift;
	bool		in_spike;
} Noise;

/* SplitMix64 */
static inline uint64_t
next_bits(uint64_t *state)
{
	uint64_t	z = (*state += 0x9E3779B97F4A7C15);

	z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9;
	z = (z ^ (z >> 27)) * 0x94D049BB133111EB;
	return z ^ (z >> 31);
}

static inline double
uniform(uint64_t *state)
{
	return (next_bits(state) >> 11) * 0x1p-53;
}

static inline double
normal(Noise *noise)
{
	return noise->quantiles[next_bits(&noise->state) >> 48];
}

static inline Noise
begin_noise(const double *quantiles, double sigma, bool spikes, uint64_t seed)
{
	Noise		noise = {quantiles, sigma, spikes, next_bits(&seed)};

	noise.drift = normal(&noise);
	return noise;
}

static inline double
next_noise(Noise *noise)
{
	double		time;

	noise->drift = 0.99 * noise->drift + 0.141 * normal(noise);
	if (noise->spikes && uniform(&noise->state) < (noise->in_spike ? 0.02 : 0.001))
		noise->in_spike = !noise->in_spike;
	time = noise->sigma * normal(noise) + 0.1 * noise->drift;
	return time + (uniform(&noise->state) < 0.02 ? log(3) : 0) + (noise->in_spike ? log(5) : 0);
}
