/*
 * WAL records whose replay sleeps, so that a test decides how long a backlog lasts and which
 * setting is faster, whatever the machine's speed.
 */
#include "postgres.h"

#include "access/xlog_internal.h"
#include "access/xloginsert.h"
#include "fmgr.h"
#include "utils/guc.h"
#include "utils/wait_event.h"

PG_MODULE_MAGIC;
PG_FUNCTION_INFO_V1(ballast);

#define SHORTEST_SLEEP 100

static int	microseconds;
static int	factor;
static bool slow_disk;
static char *helps;
static char *hurts;

static bool
is_on(const char *name)
{
	const char *value = name[0] ? GetConfigOption(name, false, false) : "off";

	return strcmp(value, "0") != 0 && strcmp(value, "off") != 0;
}

static void
ballast_redo(XLogReaderState *record)
{
	long		time = microseconds * (is_on(hurts) ? factor : 1) / (is_on(helps) ? factor : 1);

	if (slow_disk)
		pgstat_report_wait_start(WAIT_EVENT_DATA_FILE_READ);
	if (time >= SHORTEST_SLEEP)
		pg_usleep(time);
	pgstat_report_wait_end();
}

static void
ballast_desc(StringInfo buf, XLogReaderState *record)
{
}

static const char *
ballast_identify(uint8 info)
{
	return "BALLAST";
}

Datum
ballast(PG_FUNCTION_ARGS)
{
	int32		number = PG_GETARG_INT32(0);

	XLogBeginInsert();
	XLogRegisterData((char *) &number, sizeof(number));
	XLogInsert(RM_EXPERIMENTAL_ID, 0);
	PG_RETURN_INT32(number);
}

void
_PG_init(void)
{
	static const RmgrData manager = {"ballast", ballast_redo, ballast_desc, ballast_identify};

	RegisterCustomRmgr(RM_EXPERIMENTAL_ID, &manager);
	DefineCustomIntVariable("ballast.microseconds", "Time to replay one record.", NULL,
							&microseconds, 2000, 0, 1000000, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("ballast.factor", "By how much a setting changes it.", NULL,
							&factor, 4, 1, 2000, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("ballast.slow_disk", "Spends it as a read of a data file.", NULL,
							 &slow_disk, false, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("ballast.helps", "A setting that shortens it while on.", NULL,
							   &helps, "", PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomStringVariable("ballast.hurts", "A setting that lengthens it while on.", NULL,
							   &hurts, "", PGC_SIGHUP, 0, NULL, NULL, NULL);
}
