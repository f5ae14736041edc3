#include "postgres.h"

#include "row.h"

PG_FUNCTION_INFO_V1(pgservo_stat_rules);

Datum
pgservo_stat_rules(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	return (Datum) 0;
}
