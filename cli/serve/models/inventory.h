// What the catalog holds, for the repository index and the metrics.
#ifndef ABREAST_SERVE_INVENTORY_H
#define ABREAST_SERVE_INVENTORY_H

#include "serve/models/catalog.h"
#include "serve/repository/sources.h"

// Triton's repository index, of the catalog and of the sources that it has not met. Any thread. NULL if
// memory ran out.
json_t *ab_serve_index(serve_catalog *catalog, const serve_sources *sources, bool only_ready);

typedef struct serve_tally {
    char *name;
    ab_stats stats;
    int serving, replaced; // numbers of loaded versions
} serve_tally;

// A snapshot for each name that has models or has had requests, which ends with a NULL name. Any thread. NULL
// if memory ran out.
serve_tally *ab_serve_tallies_create(serve_catalog *catalog);
void ab_serve_tallies_destroy(serve_tally *tallies);

#endif
