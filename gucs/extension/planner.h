/*-------------------------------------------------------------------------
 *
 * planner.h
 *	  Planning a statement under its rules.
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSERVO_PLANNER_H
#define PGSERVO_PLANNER_H

#include "envelope.h"
#include "nodes/plannodes.h"

/* What EXPLAIN (SERVO) shows of the planning. */
typedef struct ServoReport
{
	ServoPlanMode mode;
	List	   *estimates;
	double		cost_ratio;		/* 0 if it was not compared */
} ServoReport;

/* planner.c */
extern void servo_planner_init(void);
extern void servo_restore_cost(PlannedStmt *stmt);
extern const ServoReport *servo_report_of(PlannedStmt *stmt);

/* estimates.c */
typedef struct ServoEstimates
{
	MemoryContext context;		/* holds the list */
	bool		with_offsets;	/* does an OFFSET count with its LIMIT? */
	bool		left_out_offset;
	List	   *list;			/* of ServoEstimate */
} ServoEstimates;

extern void servo_estimates_init(void);
extern ServoEstimates *servo_collect_estimates(ServoEstimates *into);

#endif							/* PGSERVO_PLANNER_H */
