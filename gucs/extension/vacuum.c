/*-------------------------------------------------------------------------
 *
 * vacuum.c
 *	  The view stat_vacuum.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "pgservo.h"
#include "row.h"

PG_FUNCTION_INFO_V1(pgservo_stat_vacuum);

/* A server that does not report its vacuums has no rows. */
Datum
pgservo_stat_vacuum(PG_FUNCTION_ARGS)
{
	servo_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	return (Datum) 0;
}
