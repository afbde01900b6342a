#include "bench/report.h"

#include "base/log.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

#define CLEAR_LINE "\r\033[K"

static const char *const unit_names[MODE_COUNT] = {
    [MODE_TCP] = "round trips",     [MODE_UDP] = "round trips",  [MODE_BULK] = "messages",
    [MODE_CONNECT] = "connections", [MODE_IDLE] = "connections",
};

void report_progress(const struct run *run, uint64_t now_ns)
{
    uint64_t completed = 0;
    uint64_t errors = 0;
    uint64_t lost = 0;

    if (!isatty(STDERR_FILENO))
        return;
    for (unsigned i = 0; i < run->options->target_count; i++) {
        completed += run->targets[i].latency.count;
        errors += run->targets[i].errors;
        lost += run->targets[i].tally.lost;
    }
    fprintf(stderr, CLEAR_LINE "%.1f s: %" PRIu64 " %s, %" PRIu64 " errors, %" PRIu64 " lost",
            (double)(now_ns - run->began_ns) / 1e9, completed, unit_names[run->options->mode],
            errors, lost);
}

void report_clear_progress(void)
{
    if (isatty(STDERR_FILENO))
        fputs(CLEAR_LINE, stderr);
}

void report_interval(const struct options *options, const struct interval *interval)
{
    FILE *out = options->json ? stderr : stdout;
    double length_s = (double)options->interval_ns / 1e9;
    int decimals = options->interval_ns % 100000000 == 0 ? 1 : 3;

    report_clear_progress();
    if (interval->number == 0)
        fprintf(out, "%9s %10s %8s %7s %9s %11s %10s  %s\n", "FROM_S", "RETURNED", "LOST", "LOSS",
                "NOT_SENT", "LATENCY_US", "JITTER_US", "ADDRESS");
    for (unsigned i = 0; i < options->target_count; i++) {
        const struct tally *tally = &interval->tallies[i];
        fprintf(out, "%9.*f %10" PRIu64 " %8" PRIu64 " %6.2f%% %9" PRIu64 " %11.1f %10.1f  %s\n",
                decimals, (double)interval->number * length_s, tally->completed, tally->lost,
                tally_loss_percent(tally), tally->not_sent, tally_latency_us(tally),
                tally_jitter_us(tally), options->targets[i].text);
    }
    fflush(out);
}

bool report_holding(const struct run *run)
{
    uint64_t held = 0;

    for (unsigned t = 0; t < run->options->target_count; t++)
        held += run->targets[t].alive;
    report_clear_progress();
    log_line(LOG_LEVEL_INFO, "holding %" PRIu64 " connections", held);
    return held > 0;
}

static double rate_of(const struct target *target)
{
    return target->elapsed_ns ? (double)target->latency.count * 1e9 / (double)target->elapsed_ns
                              : 0;
}

static double quantile_us(const struct target *target, double fraction)
{
    return (double)histogram_quantile(&target->latency, fraction) / 1e3;
}

static const char *trouble_of(const struct target *target)
{
    if (target->errors > 0)
        return target->first_error;
    return target->latency.count == 0 ? "nothing came back" : NULL;
}

static void print_text(const struct run *run, const struct target *target)
{
    const struct options *options = run->options;
    const struct tally *tally = &target->tally;
    double rate = rate_of(target);

    printf("%s\n", target->address->text);
    printf("  %" PRIu64 " %s in %.2f s: %.0f a second, %.2f MiB/s each way", target->latency.count,
           unit_names[options->mode], (double)target->elapsed_ns / 1e9, rate,
           rate * (double)options->size / (1 << 20));
    if (target != run->targets && rate_of(run->targets) > 0)
        printf(", %.2f x the first", rate / rate_of(run->targets));
    printf("\n  latency in us: mean %.1f, p50 %.1f, p99 %.1f, p99.9 %.1f\n",
           tally_latency_us(&target->tally), quantile_us(target, 0.5), quantile_us(target, 0.99),
           quantile_us(target, 0.999));
    printf("  %" PRIu64 " errors, %" PRIu64 " lost", target->errors, tally->lost);
    if (tally->lost > 0)
        printf(" (%.2f%%)", tally_loss_percent(tally));
    if (tally->not_sent > 0)
        printf(", %" PRIu64 " not sent", tally->not_sent);
    if (options->mode == MODE_UDP)
        printf(", %" PRIu64 " reordered, %" PRIu64 " duplicated, jitter %.1f us", target->reordered,
               target->duplicated, tally_jitter_us(tally));
    putchar('\n');
}

static json_t *describe(const struct target *target)
{
    /* clang-format off */
    return json_pack("{ss sI sf sf sf sI sI sf sI sI sI sf ss? s{sf sf sf sf}}",
        "address", target->address->text,
        "completed", (json_int_t)target->latency.count,
        "seconds", (double)target->elapsed_ns / 1e9,
        "rate", rate_of(target),
        "bytes_per_second", rate_of(target) * (double)target->run->options->size,
        "errors", (json_int_t)target->errors,
        "lost", (json_int_t)target->tally.lost,
        "loss_percent", tally_loss_percent(&target->tally),
        "not_sent", (json_int_t)target->tally.not_sent,
        "reordered", (json_int_t)target->reordered,
        "duplicated", (json_int_t)target->duplicated,
        "jitter_us", tally_jitter_us(&target->tally),
        "error", trouble_of(target),
        "latency_us",
            "mean", tally_latency_us(&target->tally),
            "p50", quantile_us(target, 0.5),
            "p99", quantile_us(target, 0.99),
            "p999", quantile_us(target, 0.999));
    /* clang-format on */
}

static bool print_json(const struct run *run)
{
    const struct options *options = run->options;
    json_t *targets = json_array();
    int error = 0;

    for (unsigned i = 0; i < options->target_count; i++)
        error |= json_array_append_new(targets, describe(&run->targets[i]));
    json_t *results =
        json_pack("{ss sI sI sI so}", "mode", mode_names[options->mode], "connections",
                  (json_int_t)options->connections, "size", (json_int_t)options->size, "depth",
                  (json_int_t)options->depth, "targets", targets);
    error |= json_dumpf(results, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    json_decref(results);
    putchar('\n');
    return !error;
}

bool report_results(const struct run *run)
{
    bool good = !run->options->json || print_json(run);

    for (unsigned i = 0; i < run->options->target_count; i++) {
        const struct target *target = &run->targets[i];
        if (!run->options->json)
            print_text(run, target);
        if (trouble_of(target)) {
            fflush(stdout);
            log_line(LOG_LEVEL_ERROR, "%s: %s", target->address->text, trouble_of(target));
            good = false;
        }
    }
    return good;
}
