// MetaSchedule's cost model: four C closures over one state, so no Python runs in any of them.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/parallel.h"
#include "base/random.h"
#include "tvm/device.h"
#include "tvm/history.h"
#include "tvm/reader.h"

// A score of 1 means this long.
static const double kUnitSeconds = 1e-3;
// For a program past the limits of the analysis.
static const double kUnreadableSeconds = 1e9;
// TVM's mark of a failed measurement is 1e10 s.
static const double kFailedSeconds = 1e9;
// A thread costs about as much to start as one candidate does to score.
enum { kCandidatesPerThread = 16 };

typedef struct scratch {
  lc_nest *nest;
  lc_workspace *workspace;
} scratch;

// The model for one kind of device, and what it has been shown.
typedef struct learner {
  lc_model *prior;  // Each update starts again from here, so that early noise is not kept.
  lc_model *model;
  lc_history history;
} learner;

typedef struct cost_model {
  atomic_int references;
  // `lock` guards all that predicting reads. `update_lock` guards the priors and the histories, so
  // that predictions go on during a fit. Whoever needs both takes `update_lock` first.
  pthread_mutex_t lock;
  pthread_mutex_t update_lock;
  learner learners[LC_DEVICE_KIND_COUNT];
  learner *current;  // The one last loaded, or last asked about a target.
  lc_device_source devices;
  int threads;
  scratch scratch[LC_MAX_THREADS];
} cost_model;

typedef struct prediction {
  cost_model *self;
  lc_ffi_list_view candidates;
  double *scores;
} prediction;

static void release_learner(learner *own) {
  lc_model_destroy(own->prior);
  lc_model_destroy(own->model);
  lc_history_release(&own->history);
}

static void release(void *state) {
  cost_model *self = state;
  if (--self->references > 0) {
    return;
  }
  for (int i = 0; i < LC_MAX_THREADS; i++) {
    lc_nest_destroy(self->scratch[i].nest);
    lc_workspace_destroy(self->scratch[i].workspace);
  }
  for (int kind = 0; kind < LC_DEVICE_KIND_COUNT; kind++) {
    release_learner(&self->learners[kind]);
  }
  lc_device_source_release(&self->devices);
  pthread_mutex_destroy(&self->lock);
  pthread_mutex_destroy(&self->update_lock);
  free(self);
}

// Leaves `*graph` NULL for a program that the analysis refuses.
static lc_status read_graph(cost_model *self, int thread, TVMFFIAny source, lc_graph **graph,
                            lc_error *error) {
  scratch *own = &self->scratch[thread];
  own->nest = own->nest ? own->nest : lc_nest_create();
  own->workspace = own->workspace ? own->workspace : lc_workspace_create();
  if (!own->nest || !own->workspace) {
    return LC_OUT_OF_MEMORY(error);
  }
  const lc_status status = lc_read_tir(source, false, own->nest, error);
  if (status != LC_OK) {
    return status == LC_INVALID ? LC_OK : status;
  }
  return lc_graph_create(own->nest, &self->devices.device, graph, error);
}

static lc_status aim(cost_model *self, TVMFFIAny context, lc_error *error) {
  LC_TRY(lc_device_source_aim(&self->devices, LC_GET(context, CONTEXT, target), error));
  learner *wanted = &self->learners[self->devices.device.kind];
  if (!wanted->model) {
    const bool is_gpu = self->devices.device.kind == LC_GPU;
    return LC_FAIL(error, LC_INVALID, "the weights are for a %s, and the target is a %s",
                   is_gpu ? "CPU" : "GPU", is_gpu ? "GPU" : "CPU");
  }
  self->current = wanted;
  return LC_OK;
}

static lc_status score_candidate(void *context, int item, int thread, lc_error *error) {
  const prediction *job = context;
  cost_model *self = job->self;
  lc_graph *graph = NULL;
  double seconds = kUnreadableSeconds;
  lc_status status = read_graph(self, thread, job->candidates.items[item], &graph, error);
  if (graph) {
    status = lc_model_predict(self->current->model, self->scratch[thread].workspace, graph,
                              &seconds, NULL, error);
    lc_graph_destroy(graph);
  }
  // The search adds scores up, and silently turns anything but a positive number into zero.
  job->scores[item] = lc_fmin(lc_fmax(kUnitSeconds / seconds, 1e-200), 1e200);
  return status;
}

// (context, candidates, double *scores)
static lc_status predict(cost_model *self, const TVMFFIAny *args, lc_error *error) {
  LC_TRY(aim(self, args[0], error));
  prediction job = {self, lc_ffi_as_list(&args[1]), args[2].v_ptr};
  const int threads = (int)lc_min(self->threads, job.candidates.count / kCandidatesPerThread);
  return lc_parallel_for(job.candidates.count, threads, score_candidate, &job, error);
}

// Whether the runner stopped it for taking too long. A failed build also comes as a RunnerResult,
// so the message must be one of a runner's: ours, or one of TVM's two.
static bool has_timed_out(TVMFFIAny result) {
  static const char *const openings[] = {"run_timeout", "LocalRunner: Timeout",
                                         "RPCRunner: Timeout"};
  const TVMFFIAny message = LC_GET(result, RESULT, error_msg);
  for (int i = 0; i < LC_COUNT_OF(openings); i++) {
    if (strncmp(lc_ffi_as_text(&message), openings[i], strlen(openings[i])) == 0) {
      return true;
    }
  }
  return false;
}

// Zero for a failure.
static double measured_seconds(TVMFFIAny result) {
  const TVMFFIAny message = LC_GET(result, RESULT, error_msg);
  if (*lc_ffi_as_text(&message)) {
    return 0;
  }
  const lc_ffi_list_view runs = LC_GET_LIST(result, RESULT, run_secs);
  double mean = 0;
  for (int i = 0; i < runs.count; i++) {
    mean += LC_GET(runs.items[i], FLOAT, value).v_float64 / runs.count;
  }
  return mean > 0 && mean < kFailedSeconds ? mean : 0;
}

static lc_status find_group(cost_model *self, TVMFFIAny context, uint64_t *group, lc_error *error) {
  lc_graph *graph = NULL;
  const TVMFFIAny workload = LC_GET(context, CONTEXT, mod);
  if (lc_ffi_is_object(&workload)) {
    LC_TRY(read_graph(self, 0, workload, &graph, error));
  }
  const lc_device *device = &self->devices.device;
  const double size = device->kind == LC_GPU ? device->gpu.sms : device->cpu.threads;
  const double width = device->kind == LC_GPU ? device->gpu.fp32_lanes : device->cpu.vector_bytes;
  *group = lc_hash_mix(graph ? lc_nest_fingerprint(self->scratch[0].nest) : 0,
                       lc_hash_mix((uint64_t)size, (uint64_t)width));
  lc_graph_destroy(graph);
  return LC_OK;
}

// Adds the results that tell of a time to the history of the target's kind of device. Sets
// `*changed` to that learner if there are any.
static lc_status record(cost_model *self, const TVMFFIAny *args, learner **changed,
                        lc_error *error) {
  const lc_ffi_list_view candidates = lc_ffi_as_list(&args[1]);
  const lc_ffi_list_view results = lc_ffi_as_list(&args[2]);
  if (candidates.count != results.count) {
    return LC_FAIL(error, LC_INVALID, "got %d results for %d candidates", results.count,
                   candidates.count);
  }
  uint64_t group = 0;
  LC_TRY(aim(self, args[0], error));
  LC_TRY(find_group(self, args[0], &group, error));
  for (int i = 0; i < candidates.count; i++) {
    lc_measured item = {NULL, measured_seconds(results.items[i])};
    if (item.seconds > 0 || has_timed_out(results.items[i])) {
      LC_TRY(read_graph(self, 0, candidates.items[i], &item.graph, error));
    }
    if (item.graph) {
      lc_history_add(&self->current->history, group, item);
      *changed = self->current;
    }
  }
  return LC_OK;
}

// Fits a copy of the prior to the history, and holds `lock` only to put it in the model's place.
static lc_status refit(cost_model *self, learner *own, lc_error *error) {
  lc_dataset *dataset = lc_dataset_create();
  lc_model *model = lc_model_copy(own->prior);
  lc_status status =
      dataset && model ? lc_history_share(&own->history, dataset, error) : LC_OUT_OF_MEMORY(error);
  if (status == LC_OK && lc_dataset_size(dataset)) {  // Timeouts alone make no dataset.
    status = lc_model_adapt(model, dataset, error);
  }
  if (status == LC_OK) {
    pthread_mutex_lock(&self->lock);
    lc_model *replaced = own->model;
    own->model = model;
    pthread_mutex_unlock(&self->lock);
    model = replaced;
  }
  lc_model_destroy(model);
  lc_dataset_destroy(dataset);
  return status;
}

// (context, candidates, results)
static lc_status update(cost_model *self, const TVMFFIAny *args, lc_error *error) {
  learner *changed = NULL;
  pthread_mutex_lock(&self->lock);
  const lc_status status = record(self, args, &changed, error);
  pthread_mutex_unlock(&self->lock);
  return status == LC_OK && changed ? refit(self, changed, error) : status;
}

// (path)
static lc_status save(cost_model *self, const TVMFFIAny *args, lc_error *error) {
  return lc_model_save(self->current->model, lc_ffi_as_text(&args[0]), error);
}

// (path). The weights become the prior for their kind of device, whose measurements are forgotten.
static lc_status load(cost_model *self, const TVMFFIAny *args, lc_error *error) {
  lc_model *prior = NULL;
  LC_TRY(lc_model_load(lc_ffi_as_text(&args[0]), &prior, error));
  lc_model *model = lc_model_copy(prior);
  if (!model) {
    lc_model_destroy(prior);
    return LC_OUT_OF_MEMORY(error);
  }
  pthread_mutex_lock(&self->lock);
  self->current = &self->learners[lc_model_device_kind(model)];
  release_learner(self->current);
  self->current->prior = prior;
  self->current->model = model;
  pthread_mutex_unlock(&self->lock);
  return LC_OK;
}

static lc_status load_all(cost_model *self, const TVMFFIAny *paths, lc_error *error) {
  const lc_ffi_list_view items = lc_ffi_as_list(paths);
  for (int i = 0; i < items.count; i++) {
    LC_TRY(load(self, &items.items[i], error));
  }
  learner *own = &self->learners[self->devices.device.kind];
  self->current = own->model ? own : self->current;
  if (!self->current || (self->devices.is_described && !own->model)) {
    return LC_FAIL(error, LC_INVALID, "the weights are not for a %s, which the device is",
                   self->devices.device.kind == LC_GPU ? "GPU" : "CPU");
  }
  return LC_OK;
}

typedef lc_status (*method)(cost_model *self, const TVMFFIAny *args, lc_error *error);

static int call_locked(cost_model *self, pthread_mutex_t *lock, method body,
                       const TVMFFIAny *args) {
  lc_error error = {{0}};
  pthread_mutex_lock(lock);
  const lc_status status = body(self, args, &error);
  pthread_mutex_unlock(lock);
  return lc_ffi_raise(status, &error);
}

// Only TVM's typed wrapper can reach these, so the arguments have been checked.
#define LC_CLOSURE(name, lock)                                                                     \
  static int name##_closure(void *self, const TVMFFIAny *args, int32_t count, TVMFFIAny *result) { \
    (void)count;                                                                                   \
    (void)result;                                                                                  \
    return call_locked(self, &((cost_model *)self)->lock, name, args);                             \
  }
LC_CLOSURE(load, update_lock)
LC_CLOSURE(save, lock)
LC_CLOSURE(update, update_lock)
LC_CLOSURE(predict, lock)

static lc_status wrap(cost_model *self, TVMFFIAny *result, lc_error *error) {
  const TVMFFISafeCallType calls[] = {load_closure, save_closure, update_closure, predict_closure};
  TVMFFIAny closures[LC_COUNT_OF(calls)] = {{0}};
  lc_status status = LC_OK;
  for (int i = 0; status == LC_OK && i < LC_COUNT_OF(calls); i++) {
    TVMFFIObjectHandle closure = NULL;
    status = TVMFFIFunctionCreate(self, calls[i], release, &closure) == 0 ? LC_OK : LC_FOREIGN;
    if (status == LC_OK) {
      self->references++;
      closures[i] = lc_ffi_object(closure);
    }
  }
  if (status == LC_OK) {
    status = lc_ffi_call("s_tir.meta_schedule.CostModelPyCostModel", closures,
                         LC_COUNT_OF(closures), result, error);
  }
  lc_ffi_release_all(closures, LC_COUNT_OF(closures));
  return status;
}

// (paths of weights, device description, threads to work on) -> CostModel
LC_EXPORT(cost_model, 3) {
  cost_model *self = calloc(1, sizeof *self);
  if (!self) {
    return LC_OUT_OF_MEMORY(error);
  }
  self->references = 1;
  self->threads = (int)lc_ffi_as_number(&args[2]);
  pthread_mutex_init(&self->lock, NULL);
  pthread_mutex_init(&self->update_lock, NULL);
  lc_status status = lc_device_source_init(&self->devices, args[1], error);
  status = status == LC_OK ? load_all(self, args, error) : status;
  status = status == LC_OK ? wrap(self, result, error) : status;
  release(self);
  return status;
}
