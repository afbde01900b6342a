#include "config/syntax/file.h"

#include "config/reader/annotation.h"
#include "config/reader/schema.h"
#include "config/syntax/environment.h"
#include "config/syntax/normalize.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <search.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct file_id {
    uint64_t device;
    uint64_t inode;
};

static int64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/*
 * Returns the length or a negative errno. The caller frees `text` either way. A file of the
 * expected `size` is read into one block, so no copy of a private key is left behind.
 */
static ssize_t read_all(int fd, off_t size, size_t limit, char **text)
{
    int64_t deadline_ms = now_ms() + (int64_t)BOUND_PIPE_WAIT_S * 1000;
    size_t length = 0;
    size_t capacity = 0;

    while (length <= limit && size <= (off_t)limit) {
        if (length == capacity) {
            capacity = capacity ? 2 * capacity : (size_t)size + 4096;
            char *larger = realloc(*text, capacity);
            if (!larger)
                return -ENOMEM;
            *text = larger;
        }
        ssize_t got = read(fd, *text + length, capacity - length);
        if (got == 0) {
            (*text)[length] = '\0';
            return (ssize_t)length;
        }
        if (got > 0) {
            length += (size_t)got;
        } else if (errno == EAGAIN || errno == EINTR) {
            int64_t left_ms = deadline_ms - now_ms();
            if (left_ms <= 0)
                return -ETIME;
            poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, (int)left_ms);
        } else {
            return -errno;
        }
    }
    return -EFBIG;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct file_id));
}

static int add_to_set(struct file_set *set, const struct stat *status)
{
    struct file_id *id = malloc(sizeof *id);

    if (!id)
        return -ENOMEM;
    *id = (struct file_id){status->st_dev, status->st_ino};
    struct file_id **found = tsearch(id, &set->ids, compare_ids);
    if (found && *found == id)
        return 0;
    free(id);
    return found ? -EALREADY : -ENOMEM;
}

void file_set_clear(struct file_set *set)
{
    tdestroy(set->ids, free);
}

/* Merely opening a device can act on it, so look first. */
static int inspect(const char *path, bool pipe_allowed, struct stat *status)
{
    if (stat(path, status) < 0)
        return -errno;
    if (S_ISDIR(status->st_mode))
        return -EISDIR;
    return S_ISREG(status->st_mode) || (S_ISFIFO(status->st_mode) && pipe_allowed) ? 0 : -ENODEV;
}

static ssize_t open_and_read(const char *path, off_t size, size_t limit, char **text)
{

    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    ssize_t length = read_all(fd, size, limit, text);
    close(fd);
    return length;
}

ssize_t file_read_regular(const char *path, size_t limit, char **text)
{
    struct stat status;
    int error = inspect(path, false, &status);

    return error ? error : open_and_read(path, status.st_size, limit, text);
}

static ssize_t read_path(struct file_set *set, const char *path, bool pipe_allowed, char **text)
{
    struct stat status;
    int error = inspect(path, pipe_allowed, &status);

    if (!error)
        error = add_to_set(set, &status);
    if (error)
        return error;
    ssize_t length =
        open_and_read(path, status.st_size, ((size_t)BOUND_TEXT_MIB << 20) - set->bytes, text);
    return S_ISFIFO(status.st_mode) && length == 0 ? -EPIPE : length;
}

const char *file_explain(int error, char *buffer, size_t size)
{
    if (error == EISDIR)
        return "it is a directory";
    return error == ENODEV ? "it is not a regular file" : strerror_r(error, buffer, size);
}

static void report(struct reader *reader, const char *path, const config_setting_t *included_at,
                   int error)
{
    char buffer[128];
    const char *why = buffer;
    const char *remedy = "give the path of a configuration file";

    if (error == EPIPE) {
        why = "it is a pipe that nothing writes to";
    } else if (error == ETIME) {
        snprintf(buffer, sizeof buffer, "the pipe did not end within %d s", BOUND_PIPE_WAIT_S);
    } else if (error == EFBIG) {
        snprintf(buffer, sizeof buffer, "keep all files together within %d MiB", BOUND_TEXT_MIB);
        why = "the configuration is too large";
        remedy = buffer;
    } else {
        why = file_explain(error, buffer, sizeof buffer);
        if (error == EACCES)
            remedy = FILE_LET_READ;
        else if (error == EISDIR && included_at)
            remedy = "add /*.conf to take the files in it";
    }

    if (included_at)
        reader_report(reader, included_at, "cannot read \"%.512s\": %s; %s", path, why, remedy);
    else
        errors_add(&reader->errors, (struct place){.file = path}, "cannot be read: %s; %s", why,
                   remedy);
}

char *file_read(struct reader *reader, const char *path, const config_setting_t *included_at,
                size_t *length)
{
    struct file_set *set = &reader->files;
    char *text = NULL;
    ssize_t result = read_path(set, path, !included_at, &text);

    if (result >= 0) {
        *length = (size_t)result;
        set->bytes += *length;
        return text;
    }
    free(text);
    if (result == -ENOMEM)
        reader->errors.out_of_memory = true;
    else if (result != -EALREADY)
        report(reader, path, included_at, (int)-result);
    return NULL;
}

static void read_tree(struct reader *reader, config_t *tree, const struct key *keys)
{
    config_setting_t *root = config_root_setting(tree);

    if (!annotation_set_file(&reader->errors, tree, reader->file))
        return;
    if (!reader->main)
        reader->main = root;
    environment_expand(reader, root);
    schema_read(reader, keys, root, reader->config);
    if (reader->main == root)
        reader->main = reader->defaults.group = NULL;
}

void file_parse(struct reader *reader, const char *file, const char *text, size_t length,
                const struct key *keys)
{
    char *clean = normalize_text(&reader->errors, file, text, length);
    const char *outer_file = reader->file;
    config_t tree;

    if (!clean)
        return;
    reader->file = file;
    annotation_init_tree(&tree);
    if (config_read_string(&tree, clean))
        read_tree(reader, &tree, keys);
    else
        errors_add(&reader->errors,
                   (struct place){.file = file, .line = (unsigned)config_error_line(&tree)},
                   "%s; a setting is written key = value;", config_error_text(&tree));
    config_destroy(&tree);
    reader->file = outer_file;
    free(clean);
}
