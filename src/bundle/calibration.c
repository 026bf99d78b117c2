// The file device.yaml: this machine's description with its measured costs, as `--device` takes it.
// Its first line is a comment with a hash of the machine's identity and of the rest. So a damaged
// file, or another machine's, is made again, and all runs on one machine report the same costs.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "bundle/measure.h"
#include "bundle/runtime.h"

static const char kPath[] = "device.yaml";
// Starting CUDA can take most of this on a cluster's node.
enum { kLongestSeconds = 60, kFirstLineBytes = 64 };

// The clock is a reading, which may differ from run to run. One core cannot time a launch.
static uint64_t identity_of(const lc_text *members) {
  const char *clock = strstr(members->data, "\"clock_hz\"");
  const char *rest = strchr(clock, ',');
  const uint64_t before = lc_hash_bytes(members->data, clock - members->data);
  return lc_hash_mix(lc_hash_mix(before, lc_hash_bytes(rest, strlen(rest))),
                     lc_allowed_cores() > 1);
}

static void spell_first_line(const lc_text *members, const char *json, char *line) {
  snprintf(line, kFirstLineBytes, "# loopcast-device 1 %016" PRIx64 "\n",
           lc_hash_mix(identity_of(members), lc_hash_bytes(json, strlen(json))));
}

// Adds the file's JSON to `hardware`, if it is whole and of this machine.
static bool add_stored(const lc_text *members, lc_text *hardware) {
  lc_text file;
  const char *end = lc_read_file(kPath, &file, NULL) == LC_OK ? strchr(file.data, '\n') : NULL;
  char line[kFirstLineBytes];
  if (end) {
    spell_first_line(members, end + 1, line);
  }
  const bool is_sound = end && strncmp(file.data, line, strlen(line)) == 0;
  if (is_sound) {
    lc_text_add_bytes(hardware, end + 1, strcspn(end + 1, "\n"));
  }
  free(file.data);
  return is_sound;
}

static lc_status open_device(const lc_run *run, lc_text *members, lc_error *error) {
  LC_TRY(run->device->open(&run->bundle, &run->builder, members, error));
  return members->failed ? LC_OUT_OF_MEMORY(error) : LC_OK;
}

lc_status lc_open_described(const lc_run *run, lc_text *hardware, lc_error *error) {
  lc_text members = {0};
  const lc_status status = open_device(run, &members, error);
  if (status == LC_OK && !add_stored(&members, hardware)) {
    lc_text_add(hardware, "{%s}", members.data);
  }
  free(members.data);
  return status == LC_OK && hardware->failed ? LC_OUT_OF_MEMORY(error) : status;
}

static lc_status calibrate(const lc_run *run, const lc_text *members, lc_error *error) {
  lc_text json = {0};
  lc_text file = {0};
  lc_text_add(&json, "{%s, \"calibration\": {", members->data);
  lc_status status = run->device->calibrate(&run->builder, &json, error);
  lc_text_add(&json, "}}\n");
  if (status == LC_OK && !json.failed) {
    char line[kFirstLineBytes];
    spell_first_line(members, json.data, line);
    lc_text_add(&file, "%s%s", line, json.data);
  }
  if (status == LC_OK) {
    status = json.failed || file.failed ? LC_OUT_OF_MEMORY(error)
                                        : lc_write_file(kPath, file.data, file.length, error);
  }
  free(json.data);
  free(file.data);
  return status;
}

// A machine that does not open is left to the measuring child, which says why.
static void calibrate_unless_stored(const lc_run *run) {
  lc_text members = {0};
  lc_text stored = {0};
  lc_error error;
  if (open_device(run, &members, &error) == LC_OK && !add_stored(&members, &stored)) {
    if (calibrate(run, &members, &error) == LC_OK) {
      printf("Calibrated this machine. The file %s describes it for --device.\n", kPath);
    } else {
      printf("This machine stays uncalibrated: %s.\n", error.message);
    }
  }
  free(members.data);
  free(stored.data);
}

void lc_calibrate_once(const lc_run *run) {
  const pid_t child = lc_start_child();
  if (child == 0) {
    alarm(kLongestSeconds);
    calibrate_unless_stored(run);
    _exit(0);
  }
  int status = 0;
  if (child > 0 && waitpid(child, &status, 0) == child && status != 0) {
    lc_outcome cause;
    lc_outcome_crash(&cause, "", status);
    printf("This machine stays uncalibrated: %s.\n", cause.detail.message);
  }
}
