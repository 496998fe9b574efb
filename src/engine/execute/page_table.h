// Joins the parts that a batch's requests bring into one page table (primitives/page_table.h).
#ifndef AB_ENGINE_EXECUTE_PAGE_TABLE_H
#define AB_ENGINE_EXECUTE_PAGE_TABLE_H

#include "engine/execute/lane.h"

// Makes room for a table of this size, and points its slot there. The table has a buffer of its own, so that
// its size is no part of the plan.
ab_status ab_place_page_table(ab_lane *lane, const ab_plan *plan, size_t bytes);
// Does that, writes the table, and lists the uploads that must come before the launch.
ab_status ab_stage_page_table(ab_lane *lane, const ab_plan *plan, const ab_batch *batch);

#endif
