// Training and evaluation, for Python. It holds a corpus as a pointer, from create_corpus until
// destroy_corpus.
#include <stdlib.h>

#include "train/dataset.h"
#include "tvm/device.h"
#include "tvm/reader.h"

typedef struct corpus {
  lc_dataset *dataset;
  lc_nest *nest;
} corpus;

static void destroy(corpus *self) {
  if (self) {
    lc_dataset_destroy(self->dataset);
    lc_nest_destroy(self->nest);
    free(self);
  }
}

LC_EXPORT(create_corpus, 0) {
  corpus *self = calloc(1, sizeof *self);
  if (self) {
    *self = (corpus){lc_dataset_create(), lc_nest_create()};
  }
  if (!self || !self->dataset || !self->nest) {
    destroy(self);
    return LC_OUT_OF_MEMORY(error);
  }
  *result = (TVMFFIAny){.type_index = kTVMFFIOpaquePtr, .v_ptr = self};
  return LC_OK;
}

LC_EXPORT(destroy_corpus, 1) {
  destroy(args[0].v_ptr);
  return LC_OK;
}

static lc_status add_programs(corpus *self, const TVMFFIAny *args, const lc_device *device,
                              lc_error *error) {
  const lc_ffi_list_view programs = lc_ffi_as_list(&args[4]);
  const lc_ffi_list_view times = lc_ffi_as_list(&args[5]);
  const uint64_t group = args[1].v_uint64;
  for (int i = 0; i < programs.count && i < times.count; i++) {
    lc_graph *graph = NULL;
    LC_TRY(lc_read_tir(programs.items[i], false, self->nest, error));
    LC_TRY(lc_graph_create(self->nest, device, &graph, error));
    LC_TRY(times.items[i].type_index == kTVMFFINone
               ? lc_dataset_add_failure(self->dataset, group, graph, error)
               : lc_dataset_add(self->dataset, group, graph, lc_ffi_as_number(&times.items[i]),
                                error));
  }
  return LC_OK;
}

// (corpus, group, target, device description, programs, seconds or None for each)
LC_EXPORT(add_group, 6) {
  lc_device_source devices;
  LC_TRY(lc_device_source_init(&devices, args[3], error));
  lc_status status = lc_device_source_aim(&devices, args[2], error);
  status = status == LC_OK ? add_programs(args[0].v_ptr, args, &devices.device, error) : status;
  lc_device_source_release(&devices);
  return status;
}

static double option(TVMFFIAny options, const char *name) {
  const TVMFFIAny value = lc_tvm_lookup(options, name);
  return lc_ffi_as_number(&value);
}

static lc_status run_reporting(lc_trainer *trainer, int steps, TVMFFIAny report, lc_error *error) {
  // A fraction of a second, which is also how soon Ctrl-C is noticed.
  enum { kStepsPerReport = 100 };
  for (int done = 0; done < steps;) {
    double loss = 0;
    LC_TRY(lc_trainer_run(trainer, kStepsPerReport, &loss, error));
    done += steps - done < kStepsPerReport ? steps - done : kStepsPerReport;
    TVMFFIAny progress[] = {lc_ffi_int(done), lc_ffi_float(loss)};
    TVMFFIAny ignored = {0};
    if (TVMFFIFunctionCall(report.v_obj, progress, LC_COUNT_OF(progress), &ignored) != 0) {
      return LC_FOREIGN;
    }
    lc_ffi_release(&ignored);
  }
  return LC_OK;
}

// (corpus, {lc_train_options' field: number}, weights to start from or "", weights to write,
//  report(steps done, loss))
LC_EXPORT(train, 5) {
  const corpus *self = args[0].v_ptr;
  LC_TRY(lc_reflect_init(error));
  const lc_train_options options = {.steps = (int)option(args[1], "steps"),
                                    .learning_rate = option(args[1], "learning_rate"),
                                    .weight_decay = option(args[1], "weight_decay"),
                                    .time_weight = option(args[1], "time_weight"),
                                    .top_focus = option(args[1], "top_focus"),
                                    .restraint = option(args[1], "restraint"),
                                    .jitter = option(args[1], "jitter"),
                                    .seed = (uint64_t)option(args[1], "seed"),
                                    .threads = (int)option(args[1], "threads")};
  lc_model *model = NULL;
  if (*lc_ffi_as_text(&args[2])) {
    LC_TRY(lc_model_load(lc_ffi_as_text(&args[2]), &model, error));
  } else {
    model = lc_model_create(options.seed);
  }
  lc_trainer *trainer = NULL;
  lc_status status = model ? lc_trainer_create(model, self->dataset, &options, &trainer, error)
                           : LC_OUT_OF_MEMORY(error);
  status = status == LC_OK ? run_reporting(trainer, options.steps, args[4], error) : status;
  status = status == LC_OK ? lc_model_save(model, lc_ffi_as_text(&args[3]), error) : status;
  lc_trainer_destroy(trainer);
  lc_model_destroy(model);
  return status;
}

// (corpus, weights) -> {lc_metrics' field: number}
LC_EXPORT(evaluate, 2) {
  const corpus *self = args[0].v_ptr;
  lc_model *model = NULL;
  lc_metrics metrics = {0};
  LC_TRY(lc_model_load(lc_ffi_as_text(&args[1]), &model, error));
  const lc_status status = lc_evaluate(model, self->dataset, &metrics, error);
  lc_model_destroy(model);
  LC_TRY(status);
#define LC_PAIR(name) lc_ffi_text(#name), lc_ffi_float(metrics.name)
  TVMFFIAny pairs[] = {LC_PAIR(groups), LC_PAIR(kendall_tau), LC_PAIR(pairwise_accuracy),
                       LC_PAIR(top1),   LC_PAIR(top5),        LC_PAIR(time_error)};
  return lc_ffi_make_map(pairs, LC_COUNT_OF(pairs), result, error);
}

// (corpus, weights, lc_kernel_choice, count, seconds out): the forward pass alone, over the samples
// in the order in which they were added, and round again until the array is full.
LC_EXPORT(forward, 5) {
  const lc_list *samples = &((const corpus *)args[0].v_ptr)->dataset->samples;
  const int64_t count = (int64_t)lc_ffi_as_number(&args[3]);
  double *seconds = NULL;
  lc_model *model = NULL;
  LC_TRY(lc_ffi_as_doubles(&args[4], count, &seconds, error));
  LC_TRY(lc_model_load(lc_ffi_as_text(&args[1]), &model, error));
  lc_workspace *workspace = lc_workspace_create();
  lc_status status = workspace ? lc_model_use_kernels(model, (int)lc_ffi_as_number(&args[2]), error)
                               : LC_OUT_OF_MEMORY(error);
  for (int64_t i = 0; status == LC_OK && samples->count && i < count; i++) {
    const lc_sample *sample = samples->items[i % samples->count];
    status = lc_model_predict(model, workspace, sample->graph, &seconds[i], NULL, error);
  }
  lc_workspace_destroy(workspace);
  lc_model_destroy(model);
  return status;
}
