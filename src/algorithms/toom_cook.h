// Winograd's minimal filtering along one axis: `step` results of a window from few products,
//
//   results @ ((weights @ taps) * (image @ pixels))
//
// by evaluating both as polynomials at a few points, and interpolating. A stride splits the taps
// and the pixels into phases, each of which is such a problem with a stride of one.
#ifndef LOOPCAST_ALGORITHMS_TOOM_COOK_H
#define LOOPCAST_ALGORITHMS_TOOM_COOK_H

#include "algorithms/algorithm.h"

enum { LC_MOST_PRODUCTS = 12 };

typedef struct lc_transform {
  int rows;
  int columns;
  double at[LC_MOST_PRODUCTS][LC_MOST_PRODUCTS];
} lc_transform;

typedef struct lc_filtering {
  lc_transform image;  // Square: there are as many products as pixels.
  lc_transform weights;
  lc_transform results;
} lc_filtering;

// False if it would need so many points that float32 loses too many digits, or if the slide has
// both a stride and a dilation.
bool lc_make_filtering(const lc_slide *slide, int step, lc_filtering *filtering);

// The additions and multiply-adds of lc_write_transform.
int lc_transform_operations(const lc_transform *transform);

// Writes transform @ inputs. In `load` and `store`, # stands for the index. In `store`, @ stands
// for the value.
void lc_write_transform(lc_writer *writer, const lc_transform *transform, const char *dtype,
                        const char *load, const char *store);

#endif
