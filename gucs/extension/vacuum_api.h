/*-------------------------------------------------------------------------
 *
 * vacuum_api.h
 *	  What a patched server reports at the end of each table's VACUUM.
 *
 * The library stores the address of its ServoVacuumHook in a rendezvous
 * variable, which an unpatched server never looks at.  The definitions mirror
 * those in the server's commands/vacuumreport.h, which describes the fields;
 * a change to either needs a new variable name.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_VACUUM_API_H
#define PGSERVO_VACUUM_API_H

#define SERVO_VACUUM_RENDEZVOUS	"pgservo_vacuum_v1"

typedef struct ServoVacuumReport
{
	Oid			relid;

	int			heap_workers_planned;
	int			heap_workers;
	int			index_workers_planned;
	int			index_workers;

	double		total_ms;
	double		scan_ms;
	double		reap_ms;
	double		index_ms;
	double		truncate_ms;

	int64		scanned_pages;
	int64		dead_items;
	int64		dead_item_peak_bytes;
	int			index_passes;

	int			nindexes;
	Oid		   *indexes;
	double	   *each_index_ms;
} ServoVacuumReport;

typedef void (*ServoVacuumHook) (const ServoVacuumReport *report);

#endif							/* PGSERVO_VACUUM_API_H */
