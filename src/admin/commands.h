/* What can be asked over the control socket. */
#pragma once

#include "admin/control.h"
#include "runtime/executor.h"

/* On lane 0. The caller gets its reply now or later. */
void command_run(struct control_client *client, const char *request, size_t size);

/* On lane 0. Returns NULL after replying that there is none. */
struct endpoint *command_find_endpoint(struct control_client *client, const char *name);

/* A reply that is too large to put together on a lane. It starts an allocation of its own. */
struct render_job {
    struct job job;
    struct control_client *client;
    char *(*render)(struct render_job *render_job); /* on the executor; NULL when out of memory */
    void (*clear)(struct render_job *render_job);   /* optional: frees what else it holds */
    char *body;
};

/* Replies with what `render` returns, and frees the allocation. */
void command_render(struct render_job *render_job);
