// The algorithms' plans and programs, for Python. Sizes and decisions come and go as maps.
#include <stdlib.h>

#include "algorithms/algorithm.h"
#include "base/numbers.h"
#include "tvm/device.h"
#include "tvm/reflect.h"

// What is out of range stays so, and is refused later.
static int read_field(TVMFFIAny map, const char *name) {
  return (int)lc_fmax(lc_fmin(lc_tvm_number(map, name), INT32_MAX), -1);
}

static lc_status read_problem(const TVMFFIAny *args, const lc_algorithm **algorithm,
                              lc_problem *problem, lc_error *error) {
  LC_TRY(lc_reflect_init(error));
#define LC_READ_SIZE(name) problem->name = read_field(args[1], #name);
  LC_PROBLEM_FIELDS(LC_READ_SIZE)
  for (int i = 0; i < problem->box_count && i < LC_MOST_BOXES; i++) {
#define LC_READ_BOX(name) \
  problem->boxes[i].name = read_field(args[1], lc_phrase_of("box%d." #name, i).text);
    LC_BOX_FIELDS(LC_READ_BOX)
  }
  *algorithm = lc_find_algorithm(lc_ffi_as_text(&args[0]));
  return *algorithm ? LC_OK : LC_FAIL(error, LC_INVALID, "there is no such algorithm");
}

// (algorithm, sizes, a device's description, target) -> {plain_seconds, plans: [[decisions,
// seconds]]}
LC_EXPORT(rank_plans, 4) {
  const lc_algorithm *algorithm = NULL;
  lc_problem problem;
  LC_TRY(read_problem(args, &algorithm, &problem, error));
  lc_device_source devices = {0};
  lc_status status = lc_device_source_init(&devices, args[2], error);
  status = status == LC_OK ? lc_device_source_aim(&devices, args[3], error) : status;
  const lc_device device = devices.device;
  lc_device_source_release(&devices);
  LC_TRY(status);
  lc_plan plans[LC_MOST_PLANS];
  int count = 0;
  if (device.kind == LC_CPU) {
    LC_TRY(lc_rank_plans(algorithm, &problem, &device.cpu, plans, &count, error));
  }
  lc_text text = {0};
  lc_text_add(&text, "{\"plain_seconds\":%.6g,\"plans\":[",
              count ? algorithm->plain_seconds(&problem, &device.cpu) : 0);
  for (int i = 0; i < count; i++) {
    lc_text_add(&text, "%s[{\"algorithm\":\"%s\"", i ? "," : "", algorithm->name);
#define LC_ADD_DECISION(name, most) lc_text_add(&text, ",\"" #name "\":%d", plans[i].name);
    LC_PLAN_FIELDS(LC_ADD_DECISION)
    lc_text_add(&text, "},%.6g]", plans[i].seconds);
  }
  lc_text_add(&text, "]}");
  return lc_ffi_give_text(&text, result, error);
}

// (algorithm, sizes, decisions) -> TVMScript
LC_EXPORT(write_algorithm, 3) {
  const lc_algorithm *algorithm = NULL;
  lc_problem problem;
  LC_TRY(read_problem(args, &algorithm, &problem, error));
#define LC_READ_DECISION(name, most) .name = read_field(args[2], #name),
  const lc_plan plan = {LC_PLAN_FIELDS(LC_READ_DECISION)};
  lc_text text = {0};
  const lc_status status = lc_write_algorithm(algorithm, &problem, &plan, &text, error);
  if (status != LC_OK) {
    free(text.data);
    return status;
  }
  return lc_ffi_give_text(&text, result, error);
}
