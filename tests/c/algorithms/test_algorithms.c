#include <string.h>

#include "algorithms/toom_cook.h"
#include "base/random.h"
#include "check.h"

static const lc_cpu kCpu = {.threads = 2,
                            .clock_hz = 3e9,
                            .vector_bytes = 32,
                            .vector_registers = 16,
                            .line_bytes = 64,
                            .l1_bytes = 32 << 10,
                            .l2_bytes = 512 << 10,
                            .l3_bytes = 32 << 20};

// A product of one tap with one pixel reaches just the result that the window gives it to.
static void check_filtering(const lc_slide *slide, const lc_filtering *made) {
  for (int result = 0; result < made->results.rows; result++) {
    for (int tap = 0; tap < slide->taps; tap++) {
      for (int pixel = 0; pixel < made->image.columns; pixel++) {
        double sum = 0;
        for (int product = 0; product < made->image.rows; product++) {
          sum += made->results.at[result][product] * made->weights.at[product][tap] *
                 made->image.at[product][pixel];
        }
        CHECK_NEAR(sum, pixel == result * slide->stride + tap, 1e-12);
      }
    }
  }
}

static void every_filtering_is_the_convolution(void) {
  int count = 0;
  for (int i = 0; i < 9 * 3 * 6; i++) {
    const lc_slide slide = {.taps = 1 + i % 9, .stride = 1 + i / 9 % 3, .dilation = 1};
    lc_filtering made;
    if (lc_make_filtering(&slide, 1 + i / 27, &made)) {
      check_filtering(&slide, &made);
      count++;
    }
  }
  CHECK(count > 50);
}

static lc_slide random_slide(lc_random *random) {
  lc_slide slide = {1 + lc_random_below(random, 40), 1 + lc_random_below(random, 5),
                    1 + lc_random_below(random, 2), 1 + lc_random_below(random, 6) / 5, .pad = 0};
  slide.pad = lc_reach(&slide) / 2;
  slide.results = (slide.size + 2 * slide.pad - lc_reach(&slide)) / slide.stride + 1;
  return slide;
}

static void each_listed_plan_can_be_written(const lc_algorithm *algorithm) {
  lc_random random = {7};
  int written = 0;
  for (int turn = 0; turn < 30; turn++) {
    lc_problem problem = {.batch = 1 + lc_random_below(&random, 3)};
    int *sizes[] = {&problem.inputs, &problem.channels, &problem.outputs, &problem.queries,
                    &problem.keys};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
      *sizes[i] = lc_random_below(&random, 100);
    }
    problem.down = random_slide(&random);
    problem.across = random_slide(&random);
    lc_plan plans[LC_MOST_PLANS];
    int count = 0;
    CHECK_OK(lc_rank_plans(algorithm, &problem, &kCpu, plans, &count, NULL));
    for (int i = 0; i < count; i += 5, written++) {
      CHECK(plans[0].seconds > 0 && plans[0].seconds <= plans[i].seconds &&
            isfinite(plans[i].seconds));
      lc_text text = {0};
      CHECK_OK(lc_write_algorithm(algorithm, &problem, &plans[i], &text, NULL));
      CHECK(strstr(text.data, "result("));
      free(text.data);
    }
  }
  CHECK(written > 5);
}

static lc_problem layer(int side, int channels) {
  const lc_slide slide = {side, 3, 1, 1, 1, side};
  return (lc_problem){
      .batch = 1, .inputs = channels, .outputs = channels, .down = slide, .across = slide};
}

static lc_plan best_plan(lc_problem problem, lc_cpu cpu) {
  lc_plan plans[LC_MOST_PLANS];
  int count = 0;
  CHECK_OK(lc_rank_plans(&lc_winograd, &problem, &cpu, plans, &count, NULL));
  CHECK(count > 0);
  return plans[0];
}

// Larger tiles save more products, but make the weights larger.
static void slow_memory_makes_winograd_take_smaller_tiles(void) {
  lc_cpu fast = kCpu;
  lc_cpu slow = kCpu;
  fast.costs.memory_line = 1e-10;
  slow.costs.memory_line = 1e-8;
  const lc_plan large = best_plan(layer(8, 400), fast);
  const lc_plan small = best_plan(layer(8, 400), slow);
  CHECK_EQUAL(large.step_down * large.step_across, 16);
  CHECK(small.step_down * small.step_across <= 4);
}

static void a_plan_that_does_not_fit_is_refused(void) {
  const lc_problem problem = layer(20, 24);
  const lc_plan good = best_plan(problem, kCpu);
  lc_plan bad[] = {good, good, good, good};
  bad[0].lanes = 0;
  bad[1].band = good.rows + 1;
  bad[2].step_down = 5;
  bad[3].vectors = INT32_MAX;
  lc_text text = {0};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
    CHECK(lc_write_algorithm(&lc_winograd, &problem, &bad[i], &text, NULL) == LC_INVALID);
  }
  const lc_problem huge = layer(1 << 20, 1 << 20);
  CHECK(lc_write_algorithm(&lc_winograd, &huge, &good, &text, NULL) == LC_INVALID);
  free(text.data);
}

static void boxes_are_written_once_each_and_checked(void) {
  lc_problem problem = {.batch = 1, .box_count = 2, .element_bytes = 4, .needs_boxes = 1};
  problem.boxes[0] = (lc_box){.rows = 90, .down = 8, .across = 32, .is_contiguous = 1};
  problem.boxes[1] = (lc_box){.rows = 1, .down = 32, .across = 64, .is_transposed = 1};
  lc_plan plans[LC_MOST_PLANS];
  int count = 0;
  CHECK_OK(lc_rank_plans(&lc_boxes, &problem, &kCpu, plans, &count, NULL));
  CHECK_EQUAL(count, 1);
  CHECK(plans[0].seconds < lc_boxes.plain_seconds(&problem, &kCpu));
  lc_text text = {0};
  CHECK_OK(lc_write_algorithm(&lc_boxes, &problem, plans, &text, NULL));
  const char *second = strstr(text.data, "box1(");
  CHECK(strstr(text.data, "box0(") && second && !strstr(second + 1, "box"));
  problem.boxes[1].across = 0;
  CHECK(lc_write_algorithm(&lc_boxes, &problem, plans, &text, NULL) == LC_INVALID);
  problem.box_count = LC_MOST_BOXES + 1;
  CHECK(lc_write_algorithm(&lc_boxes, &problem, plans, &text, NULL) == LC_INVALID);
  free(text.data);
}

int main(void) {
  every_filtering_is_the_convolution();
  const char *const names[] = {"winograd", "attention", "separable", "planes", "phases"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    each_listed_plan_can_be_written(lc_find_algorithm(names[i]));
  }
  CHECK(!lc_find_algorithm("strassen"));
  slow_memory_makes_winograd_take_smaller_tiles();
  a_plan_that_does_not_fit_is_refused();
  boxes_are_written_once_each_and_checked();
  return 0;
}
