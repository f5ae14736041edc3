/*-------------------------------------------------------------------------
 *
 * recovery.c
 *	  The view stat_recovery.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlogrecovery.h"
#include "pgservo.h"
#include "replication/walreceiver.h"
#include "row.h"

PG_FUNCTION_INFO_V1(pgservo_stat_recovery);

static void
add_lag(ServoRow *row)
{
	XLogRecPtr	received = GetWalRcvFlushRecPtr(NULL, NULL);
	XLogRecPtr	replayed = GetXLogReplayRecPtr(NULL);

	servo_add_if(row, WalRcvRunning(),
				 Int64GetDatum(received > replayed ? received - replayed : 0));
}

Datum
pgservo_stat_recovery(PG_FUNCTION_ARGS)
{
	ServoRow	row = {0};

	servo_require_preload();
	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < 4; i++)
		servo_add_if(&row, false, (Datum) 0);
	add_lag(&row);
	for (int i = 0; i < 4; i++)
		servo_add_if(&row, false, (Datum) 0);
	servo_put_row(fcinfo, &row);
	return (Datum) 0;
}
