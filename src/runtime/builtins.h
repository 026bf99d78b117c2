// The functions of TVM's virtual machine itself, which make and check shapes, tensors and tuples.
#ifndef LOOPCAST_RUNTIME_BUILTINS_H
#define LOOPCAST_RUNTIME_BUILTINS_H

#include "runtime/bytecode.h"
#include "runtime/call.h"

typedef struct lc_tuple {
  int64_t count;
  lc_packed_value items[];
} lc_tuple;

// What the values of one call are made from. They last until its end.
typedef struct lc_value_maker {
  lc_call *call;
  const lc_dl_tensor *destination;  // If set, the next storage is this tensor's memory.
  char *room;                       // For small things.
  size_t room_bytes;
} lc_value_maker;

typedef lc_run_status lc_builtin(lc_value_maker *maker, const lc_packed_value *given, int count,
                                 lc_packed_value *result);

// By TVM's name. NULL for any other.
LC_RUNTIME lc_builtin *lc_builtin_named(const char *name);

// Aligned for any value. NULL, with the call's error set, if there is no memory.
LC_RUNTIME void *lc_make_room(lc_value_maker *maker, size_t bytes);

#endif
