#pragma once

#include <span>

#include "kernels/math/copies.h"

struct CUstream_st;

namespace quaver::cuda {

// Makes the copies on `sms` multiprocessors, which nothing else can use meanwhile, spread over `seconds` from
// when the last of them is free. A graph can capture it.
void copy_at_pace(CUstream_st* stream, std::span<const Copies> copies, int sms, double seconds);

}  // namespace quaver::cuda
