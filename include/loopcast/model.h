// The cost model: time = sum over blocks of (work x unit cost x learned factor), where the pipes
// that a device overlaps combine as a 2-norm. A network reads the graph and gives the bounded
// factors. A model serves one kind of device.
//
// Any number of threads may predict with one model, each with a workspace of its own.
#ifndef LOOPCAST_MODEL_H
#define LOOPCAST_MODEL_H

#include <stdint.h>

#include "loopcast/graph.h"

typedef struct lc_model lc_model;
typedef struct lc_workspace lc_workspace;

typedef enum lc_encoder {
  LC_ENCODER_TERMS,  // No network: every factor is one.
  LC_ENCODER_NODE_MLP,
  LC_ENCODER_RGAT,
  LC_ENCODER_COUNT
} lc_encoder;

extern const char *const lc_encoder_names[LC_ENCODER_COUNT];

typedef enum lc_kernel_choice {
  LC_KERNELS_BEST,
  LC_KERNELS_PLAIN,
  LC_KERNELS_AVX2
} lc_kernel_choice;

// These three give NULL if memory runs out. A new model predicts from the nominal costs.
lc_model *lc_model_create(lc_device_kind device_kind, lc_encoder encoder, uint64_t seed);
lc_model *lc_model_copy(const lc_model *model);
lc_workspace *lc_workspace_create(void);
// These accept NULL.
void lc_model_destroy(lc_model *model);
void lc_workspace_destroy(lc_workspace *workspace);

lc_device_kind lc_model_device_kind(const lc_model *model);

// A model starts with the best that this CPU runs. Refuses kernels that it cannot run.
LC_CHECKED lc_status lc_model_use_kernels(lc_model *model, lc_kernel_choice choice,
                                          lc_error *error);

// Weights are safetensors files. On failure, loading leaves `*model` alone and saving leaves any
// earlier file whole.
LC_CHECKED lc_status lc_model_load(const char *path, lc_model **model, lc_error *error);
LC_CHECKED lc_status lc_model_save(const lc_model *model, const char *path, lc_error *error);

// The measured time lies within it in four cases of five.
typedef struct lc_interval_seconds {
  double low;
  double high;
} lc_interval_seconds;

// Of a time whose logarithm has this standard deviation.
lc_interval_seconds lc_interval_around(double seconds, double deviation);

// The standard deviation of the logarithm of the workspace's last prediction, which this model has
// made from a graph that still exists. It is larger for a program or a device unlike its
// training's.
double lc_model_deviation(const lc_model *model, const lc_workspace *workspace);

// `seconds` is finite and positive. `causes`, unless NULL, gets blocks x lc_term_count shares of
// it, which add up to it. Refuses a graph for the other kind of device.
LC_CHECKED lc_status lc_model_predict(const lc_model *model, lc_workspace *workspace,
                                      const lc_graph *graph, double *seconds, double *causes,
                                      lc_error *error);

#endif
