/* What can be asked over the control socket. */
#pragma once

#include "admin/control.h"
#include "runtime/executor.h"

/* On lane 0. The caller gets its reply now or later. */
void command_run(struct caller *caller, const char *request, size_t size);

/* On lane 0. Returns NULL after replying that there is none. */
struct endpoint *command_find_endpoint(struct caller *caller, const char *name);

/* A reply that is too large to put together on a lane. It starts an allocation of its own. */
struct rendering {
    struct job job;
    struct caller *caller;
    char *(*render)(struct rendering *rendering); /* on the executor; NULL when out of memory */
    void (*clear)(struct rendering *rendering);   /* optional: frees what else it holds */
    char *body;
};

/* Replies with what `render` returns, and frees the allocation. */
void command_render(struct rendering *rendering);
