/* Reads the file again off the lanes, and applies all of it or nothing. For lane 0. */
#pragma once

#include "admin/control/control.h"
#include "runtime/executor.h"

struct daemon;

struct reload {
    bool busy;
    bool wanted;         /* asked for while busy, when the file may have been read already */
    struct list waiting; /* the callers of the next reload */
    struct list served;  /* and of this one */
    struct job job;
    struct task applied;

    struct config *config; /* as read, and once that is applied, the one that it replaced */
    struct endpoint_table *replaced;
    char *errors;
};

/* Reloads that are asked for wait for reload_resume. */
void reload_init(struct reload *reload);
void reload_resume(struct daemon *daemon);

/* `client` gets the result, unless it is NULL. */
void reload_request(struct daemon *daemon, struct control_client *client);
