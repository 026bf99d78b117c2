#include "train/mining.h"

#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/parallel.h"
#include "features/common.h"

// Gaps in log-time, and the shares of the pairs that have them at the start and at the end.
typedef struct difficulty {
  double least;
  double most;
  double first_share;
  double last_share;
} difficulty;
static const difficulty difficulties[] = {
    {0.7, INFINITY, 0.5, 0.15}, {0.2, 0.7, 0.35, 0.35}, {0.04, 0.2, 0.15, 0.5}};

// A sample is drawn less often the more samples lie within this much log-time of it.
static const double kCrowd = 0.03;
// A twin's time differs by more than noise could explain.
static const double kTwinGap = 0.1;
// Samples that are searched for a twin, and for a pair that is ranked wrong.
enum { kTwinSearch = 1024, kWrongSearch = 6 };

// A group's members, by rising time.
typedef struct pool {
  const lc_group *group;
  lc_mined *members;
  int count;
  double cumulative_weight;
} pool;

struct lc_miner {
  lc_arena arena;
  lc_train_options options;
  pool *pools;
  int pool_count;
};

static double log_time(const lc_mined *member) {
  return member->sample->log_seconds;
}

// While sorting, `cumulative_weight` holds the original position, which breaks ties.
static int by_time(const void *left, const void *right) {
  const lc_mined *a = left;
  const lc_mined *b = right;
  const double gap = log_time(a) != log_time(b) ? log_time(a) - log_time(b)
                                                : a->cumulative_weight - b->cumulative_weight;
  return (gap > 0) - (gap < 0);
}

// The first member that takes at least this long.
static int first_from(const pool *items, double log_seconds) {
  int low = 0;
  for (int high = items->count; low < high;) {
    const int middle = low + (high - low) / 2;
    if (log_time(&items->members[middle]) < log_seconds) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static double weight_before(const pool *items, int position) {
  return position > 0 ? items->members[position - 1].cumulative_weight : 0;
}

static lc_mined *member_at(const pool *items, double chance) {
  int low = 0;
  for (int high = items->count - 1; low < high;) {
    const int middle = low + (high - low) / 2;
    if (items->members[middle].cumulative_weight <= chance) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return &items->members[low];
}

// Programs are alike if they do about as much work of each kind.
static void describe_work(const lc_graph *graph, float *signature) {
  const int terms = lc_term_count(graph->device_kind);
  for (int term = 0; term < terms; term++) {
    double work = 0;
    for (int block = 0; block < graph->counts[LC_NODE_BLOCK]; block++) {
      work += graph->work[block * terms + term];
    }
    signature[term] = lc_scaled(work);
  }
}

static float distance(const float *a, const float *b) {
  enum { kLanes = 8 };
  float sums[kLanes] = {0};
  for (int first = 0; first < LC_MAX_TERMS; first += kLanes) {
    for (int lane = 0; lane < kLanes; lane++) {
      sums[lane] += fabsf(a[first + lane] - b[first + lane]);
    }
  }
  return ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

static lc_status find_twins(void *context, int item, int thread, lc_error *error) {
  (void)thread;
  const pool *items = &((const lc_miner *)context)->pools[item];
  float (*signatures)[LC_MAX_TERMS] = calloc(items->count, sizeof *signatures);
  if (!signatures) {
    return LC_OUT_OF_MEMORY(error);
  }
  for (int i = 0; i < items->count; i++) {
    describe_work(items->members[i].sample->graph, signatures[i]);
  }
  const int step = 1 + items->count / kTwinSearch;
  for (int i = 0; i < items->count; i++) {
    float nearest = INFINITY;
    for (int j = i % step; j < items->count; j += step) {
      if (fabs(log_time(&items->members[i]) - log_time(&items->members[j])) < kTwinGap) {
        continue;
      }
      const float apart = distance(signatures[i], signatures[j]);
      if (apart < nearest && apart > 0) {
        nearest = apart;
        items->members[i].twin = &items->members[j];
      }
    }
  }
  free(signatures);
  return LC_OK;
}

// Sorts the members and sets their sampling weights. Most times in a search's log are close to its
// best, so drawing them evenly would teach little about the rest.
static void fill_pool(pool *items, double spread) {
  for (int i = 0; i < items->count; i++) {
    items->members[i] = (lc_mined){items->group->samples.items[i], NAN, i, NULL};
  }
  qsort(items->members, items->count, sizeof *items->members, by_time);
  for (int i = 0; i < items->count; i++) {
    const double own = log_time(&items->members[i]);
    const int crowd = first_from(items, own + kCrowd) - first_from(items, own - kCrowd);
    items->members[i].cumulative_weight = weight_before(items, i) + pow(crowd, -spread);
  }
}

lc_miner *lc_miner_create(const lc_dataset *dataset, const lc_train_options *options) {
  lc_miner *miner = calloc(1, sizeof *miner);
  if (!miner) {
    return NULL;
  }
  miner->options = *options;
  miner->pool_count = dataset->groups.count;
  miner->pools = LC_NEW(&miner->arena, pool, miner->pool_count);
  lc_mined *next = LC_NEW(&miner->arena, lc_mined, dataset->samples.count);
  double chances = 0;
  for (int g = 0; miner->pools && next && g < miner->pool_count; g++) {
    const lc_group *group = dataset->groups.items[g];
    chances += group->weight * sqrt(group->samples.count - 0.99);  // One sample makes no pair.
    miner->pools[g] = (pool){group, next, group->samples.count, chances};
    fill_pool(&miner->pools[g], options->spread);
    next += group->samples.count;
  }
  const int searched = options->hard_negatives > 0 ? miner->pool_count : 0;
  if (miner->arena.failed ||
      lc_parallel_for(searched, options->threads, find_twins, miner, NULL) != LC_OK) {
    lc_miner_destroy(miner);
    return NULL;
  }
  return miner;
}

void lc_miner_destroy(lc_miner *miner) {
  if (miner) {
    lc_arena_release(&miner->arena);
    free(miner);
  }
}

lc_mined *lc_miner_members(const lc_miner *miner, int *count) {
  const pool *last = &miner->pools[miner->pool_count - 1];
  *count = (int)(last->members + last->count - miner->pools->members);
  return miner->pools->members;
}

static lc_mined *draw_any(const pool *items, lc_random *random) {
  return member_at(items, lc_random_uniform(random) * weight_before(items, items->count));
}

// Draws a member whose log-time is from `least` to `most` away from the anchor's, on either side.
// If there is none, it draws any.
static lc_mined *draw_apart(const pool *items, lc_random *random, const lc_mined *anchor,
                            double least, double most) {
  const double own = log_time(anchor);
  const double faster = weight_before(items, first_from(items, own - most));
  const double faster_end = weight_before(items, first_from(items, own - least));
  const double slower = weight_before(items, first_from(items, own + least));
  const double slower_end = weight_before(items, first_from(items, own + most));
  const double total = (faster_end - faster) + (slower_end - slower);
  const double chance = faster + lc_random_uniform(random) * total;
  return total > 0 ? member_at(items, chance < faster_end ? chance : chance - faster_end + slower)
                   : draw_any(items, random);
}

// Draws a few partners, and gives the first that the model last ranked on the wrong side of the
// anchor; or NULL.
static lc_mined *draw_wrong(const pool *items, lc_random *random, const lc_mined *anchor) {
  for (int attempt = 0; attempt < kWrongSearch; attempt++) {
    lc_mined *other = draw_apart(items, random, anchor, kTwinGap, difficulties[0].least);
    if ((other->predicted - anchor->predicted) * (log_time(other) - log_time(anchor)) < 0) {
      return other;
    }
  }
  return NULL;
}

static lc_mined *draw_partner(const lc_miner *miner, const pool *items, lc_random *random,
                              double progress, const lc_mined *anchor) {
  const double negatives = miner->options.hard_negatives * fmin(2 * progress, 1);
  const double kind = lc_random_uniform(random);
  if (kind < negatives) {
    lc_mined *found = kind < negatives / 2 ? anchor->twin : draw_wrong(items, random, anchor);
    if (found) {
      return found;
    }
  }
  const difficulty *chosen = difficulties;
  double chance = lc_random_uniform(random);
  for (; chosen + 1 < difficulties + sizeof difficulties / sizeof *difficulties; chosen++) {
    chance -= chosen->first_share + progress * (chosen->last_share - chosen->first_share);
    if (chance < 0) {
      break;
    }
  }
  return draw_apart(items, random, anchor, chosen->least, chosen->most);
}

void lc_miner_draw(const lc_miner *miner, lc_random *random, double progress, lc_mined **members,
                   int pairs) {
  const pool *last = &miner->pools[miner->pool_count - 1];
  const double chance = lc_random_uniform(random) * last->cumulative_weight;
  const pool *items = miner->pools;
  while (items < last && items->cumulative_weight <= chance) {
    items++;
  }
  for (lc_mined **pair = members; pairs-- > 0; pair += 2) {
    pair[0] = draw_any(items, random);
    pair[1] = draw_partner(miner, items, random, progress, pair[0]);
  }
}
