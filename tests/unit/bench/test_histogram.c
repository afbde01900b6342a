#include "unit.h"

#include "bench/histogram.h"
#include "support.h"

#include <stdlib.h>

static struct histogram histogram;

static void assert_rounded_up(uint64_t reported, uint64_t value)
{
    ck_assert_uint_ge(reported, value);
    ck_assert_uint_le(reported - value, value / 100);
}

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

START_TEST(an_empty_histogram_gives_zero)
{
    ck_assert_uint_eq(histogram_quantile(&histogram, 0.5), 0);
    ck_assert_uint_eq(histogram_quantile(&histogram, 1), 0);
}
END_TEST

START_TEST(small_values_are_exact)
{
    for (uint64_t value = 1; value <= 200; value++)
        histogram_add(&histogram, value);

    ck_assert_uint_eq(histogram.count, 200);
    ck_assert_uint_eq(histogram_quantile(&histogram, 0.5), 100);
    ck_assert_uint_eq(histogram_quantile(&histogram, 0.99), 198);
    ck_assert_uint_eq(histogram_quantile(&histogram, 0.999), 200);
}
END_TEST

START_TEST(values_around_every_power_of_two_are_within_one_percent)
{
    for (unsigned bit = 0; bit < 64; bit++) {
        uint64_t power = 1ULL << bit;
        const uint64_t values[] = {power - 1, power, power + 1, power + (power - 1)};

        for (size_t i = 0; i < ARRAY_LENGTH(values); i++) {
            histogram = (struct histogram){0};
            histogram_add(&histogram, values[i]);
            assert_rounded_up(histogram_quantile(&histogram, 0.5), values[i]);
        }
    }
}
END_TEST

START_TEST(an_outlier_shows_only_beyond_its_share)
{
    for (int i = 0; i < 999; i++)
        histogram_add(&histogram, 50);
    histogram_add(&histogram, 1000000);
    ck_assert_uint_eq(histogram_quantile(&histogram, 0.999), 50);

    histogram_add(&histogram, 1000000);
    ck_assert_uint_eq(histogram_quantile(&histogram, 0.99), 50);
    assert_rounded_up(histogram_quantile(&histogram, 0.999), 1000000);
}
END_TEST

START_TEST(quantiles_agree_with_sorting)
{
    uint64_t values[1024];
    const size_t count = ARRAY_LENGTH(values);

    for (size_t i = 0; i < count; i++) {
        values[i] = (uint64_t)random_below(10000) << random_below(30);
        histogram_add(&histogram, values[i]);
    }
    qsort(values, count, sizeof *values, compare);
    for (size_t i = 0; i < count; i++)
        assert_rounded_up(histogram_quantile(&histogram, (double)(i + 1) / (double)count),
                          values[i]);
}
END_TEST

UNIT_SUITE(histogram, an_empty_histogram_gives_zero, small_values_are_exact,
           values_around_every_power_of_two_are_within_one_percent,
           an_outlier_shows_only_beyond_its_share, quantiles_agree_with_sorting);
