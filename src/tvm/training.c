// Training, adapting and scoring on parts of a corpus, for Python. It holds a model as a pointer,
// until destroy_model. A selection is a list of groups, each a weight and a list of numbers.
#include <stdlib.h>
#include <string.h>

#include "tvm/corpus.h"
#include "tvm/reflect.h"

static lc_status hand_over(lc_model *model, TVMFFIAny *result, lc_error *error) {
  *result = lc_ffi_pointer(model);
  return model ? LC_OK : LC_OUT_OF_MEMORY(error);
}

// (whether it is for GPUs, encoder's name, seed) -> model
LC_EXPORT(create_model, 3) {
  for (int encoder = 0; encoder < LC_ENCODER_COUNT; encoder++) {
    if (strcmp(lc_ffi_as_text(&args[1]), lc_encoder_names[encoder]) == 0) {
      const lc_device_kind kind = lc_ffi_as_number(&args[0]) != 0 ? LC_GPU : LC_CPU;
      return hand_over(lc_model_create(kind, encoder, args[2].v_uint64), result, error);
    }
  }
  return LC_FAIL(error, LC_INVALID, "there is no encoder %s", lc_ffi_as_text(&args[1]));
}

// (path) -> model
LC_EXPORT(load_model, 1) {
  lc_model *model = NULL;
  LC_TRY(lc_model_load(lc_ffi_as_text(&args[0]), &model, error));
  return hand_over(model, result, error);
}

LC_EXPORT(copy_model, 1) {
  return hand_over(lc_model_copy(args[0].v_ptr), result, error);
}

// (model, path)
LC_EXPORT(save_model, 2) {
  return lc_model_save(args[0].v_ptr, lc_ffi_as_text(&args[1]), error);
}

// (model, lc_kernel_choice)
LC_EXPORT(use_kernels, 2) {
  return lc_model_use_kernels(args[0].v_ptr, (int)lc_ffi_as_number(&args[1]), error);
}

LC_EXPORT(destroy_model, 1) {
  lc_model_destroy(args[0].v_ptr);
  return LC_OK;
}

static lc_status select_group(const lc_corpus *corpus, const TVMFFIAny *group, uint64_t key,
                              lc_dataset *dataset, lc_error *error) {
  const lc_ffi_list_view parts = lc_ffi_as_list(group);
  if (parts.count != 2) {
    return LC_FAIL(error, LC_INVALID, "expected a weight and a list of numbers");
  }
  const lc_ffi_list_view numbers = lc_ffi_as_list(&parts.items[1]);
  lc_measured *items = calloc(numbers.count + 1, sizeof *items);
  lc_status status = items ? LC_OK : LC_OUT_OF_MEMORY(error);
  for (int i = 0; status == LC_OK && i < numbers.count; i++) {
    status = lc_corpus_find(corpus, &numbers.items[i], &items[i], error);
  }
  status = status == LC_OK ? lc_corpus_share(items, numbers.count, key, dataset, error) : status;
  lc_dataset_weigh(dataset, key, lc_ffi_as_number(&parts.items[0]));
  free(items);
  return status;
}

// From (corpus, selection). The caller destroys the dataset, also on failure.
static lc_status select_all(const TVMFFIAny *args, lc_dataset **dataset, lc_error *error) {
  const lc_ffi_list_view groups = lc_ffi_as_list(&args[1]);
  *dataset = lc_dataset_create();
  if (!*dataset) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < groups.count; i++) {
    LC_TRY(select_group(args[0].v_ptr, &groups.items[i], i, *dataset, error));
  }
  return LC_OK;
}

static lc_status report_state(const lc_trainer *trainer, double loss, TVMFFIAny report,
                              lc_error *error) {
  char *bytes = NULL;
  size_t size = 0;
  LC_TRY(lc_trainer_pack(trainer, &bytes, &size, error));
  TVMFFIByteArray state = {bytes, size};
  TVMFFIAny progress[] = {lc_ffi_int(lc_trainer_steps_done(trainer)),
                          lc_ffi_float(loss),
                          {.type_index = kTVMFFIByteArrayPtr, .v_ptr = &state}};
  TVMFFIAny ignored = {0};
  const int failed = TVMFFIFunctionCall(report.v_obj, progress, LC_COUNT_OF(progress), &ignored);
  free(bytes);
  lc_ffi_release(&ignored);
  return failed ? LC_FOREIGN : LC_OK;
}

static lc_status run_reporting(lc_trainer *trainer, int steps, TVMFFIByteArray state,
                               TVMFFIAny report, lc_error *error) {
  // About a second at most, which is also how soon Python can notice Ctrl-C.
  enum { kStepsPerReport = 50 };
  if (state.size) {
    LC_TRY(lc_trainer_unpack(trainer, state.data, state.size, error));
  }
  while (lc_trainer_steps_done(trainer) < steps) {
    double loss = 0;
    LC_TRY(lc_trainer_run(trainer, kStepsPerReport, &loss, error));
    LC_TRY(report_state(trainer, loss, report, error));
  }
  return LC_OK;
}

// (model, corpus, selection, {lc_train_options' field: number}, state to go on from,
//  report(steps done, loss, state))
LC_EXPORT(train, 6) {
  LC_TRY(lc_reflect_init(error));
#define LC_OPTION(type, name) .name = (type)lc_tvm_number(args[3], #name)
  const lc_train_options options = {
      LC_OPTION(int, steps),           LC_OPTION(double, learning_rate),
      LC_OPTION(double, weight_decay), LC_OPTION(double, time_weight),
      LC_OPTION(double, top_focus),    LC_OPTION(double, sharpness),
      LC_OPTION(double, spread),       LC_OPTION(double, hard_negatives),
      LC_OPTION(double, restraint),    LC_OPTION(double, jitter),
      LC_OPTION(double, drift),        LC_OPTION(uint64_t, seed),
      LC_OPTION(int, threads)};
  lc_dataset *dataset = NULL;
  lc_trainer *trainer = NULL;
  lc_status status = select_all(&args[1], &dataset, error);
  if (status == LC_OK) {
    status = lc_trainer_create(args[0].v_ptr, dataset, &options, &trainer, error);
  }
  if (status == LC_OK) {
    status = run_reporting(trainer, options.steps, lc_ffi_as_bytes(&args[4]), args[5], error);
  }
  status = status == LC_OK ? lc_model_review(args[0].v_ptr, dataset, error) : status;
  lc_trainer_destroy(trainer);
  lc_dataset_destroy(dataset);
  return status;
}

// (model, corpus, selection)
LC_EXPORT(adapt, 3) {
  lc_dataset *dataset = NULL;
  lc_status status = select_all(&args[1], &dataset, error);
  status = status == LC_OK ? lc_model_adapt(args[0].v_ptr, dataset, error) : status;
  lc_dataset_destroy(dataset);
  return status;
}

// (model, corpus, numbers, seconds out, deviations out)
LC_EXPORT(predict, 5) {
  const lc_ffi_list_view numbers = lc_ffi_as_list(&args[2]);
  double *seconds = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[3], numbers.count, &seconds, error));
  double *deviations = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[4], numbers.count, &deviations, error));
  lc_workspace *workspace = lc_workspace_create();
  lc_status status = workspace ? LC_OK : LC_OUT_OF_MEMORY(error);
  for (int i = 0; status == LC_OK && i < numbers.count; i++) {
    lc_measured item = {0};
    status = lc_corpus_find(args[1].v_ptr, &numbers.items[i], &item, error);
    if (status == LC_OK) {
      status = lc_model_predict(args[0].v_ptr, workspace, item.graph, &seconds[i], NULL, error);
    }
    deviations[i] = status == LC_OK ? lc_model_deviation(args[0].v_ptr, workspace) : 0;
  }
  lc_workspace_destroy(workspace);
  return status;
}
