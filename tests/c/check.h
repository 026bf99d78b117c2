// A failed check prints its place and ends the test program.
#ifndef LOOPCAST_TESTS_CHECK_H
#define LOOPCAST_TESTS_CHECK_H

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check_that(bool holds, const char *text, const char *file, int line) {
  if (!holds) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
    abort();
  }
}

static inline void check_near(double actual, double expected, double tolerance, const char *text,
                              const char *file, int line) {
  if (!(fabs(actual - expected) <= tolerance)) {
    fprintf(stderr, "%s:%d: %s is %.9g, not %.9g\n", file, line, text, actual, expected);
    abort();
  }
}

#define CHECK(condition) check_that(condition, #condition, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK((call) == LC_OK)
#define CHECK_NEAR(actual, expected, tolerance) \
  check_near((double)(actual), (double)(expected), tolerance, #actual, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected) CHECK_NEAR(actual, expected, 0)

#endif
