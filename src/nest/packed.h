// A packed nest is a stream of integers, each zigzag-coded in groups of seven bits:
//
//   nest   = version, estimated, count, buffer..., nodes
//   buffer = dtype, scope, row factor, row offset, swizzled, constant, rank, extent...
//   nodes  = (LOOP, kind, extent, unroll limit, ahead, asynchronous, nodes
//             | BLOCK, guards, expr)..., END
//   guards = count, index...
//   index  = constant, count, (scale, atom, (loop's depth | divisor, index))...
//   expr   = -(number of an earlier one in this block, from 1) | op, dtype, count, expr..., detail
//
// The detail is an index, a double's bits, a callee's length and letters, or an access: buffer,
// guards, an index for each dimension, and whether the sides of a tile follow.
#ifndef LOOPCAST_NEST_PACKED_H
#define LOOPCAST_NEST_PACKED_H

// Changes with the stream, and with the numbering of anything in loopcast/nest.h. Version 1 lacks
// `swizzled` and `asynchronous`, and 2 lacks `constant`. Both are still read.
enum { LC_PACKED_VERSION = 3 };

enum { LC_PACKED_END, LC_PACKED_LOOP, LC_PACKED_BLOCK };

#endif
