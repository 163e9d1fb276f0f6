// The variants of an implicit GEMM, and what each would cost.
#pragma once

#include <string>
#include <vector>

#include "cuda/hopper/gemm.h"
#include "cuda/hopper/problem.h"

namespace darter::cuda {

struct Tiling {
  int variant = 0;  // In kGemmVariants.
  int cluster = 1, stages = 0;
  int row_tiles = 0, column_tiles = 0, blocks = 0;
  bool keeps_weights = false;
  // A longer ring: a split block takes a multiprocessor's whole shared memory, and the widest persistent one
  // gives up half of its pieces.
  bool deep = false;

  const GemmVariant& shape() const { return kGemmVariants[variant]; }
  // As in "hopper_ping_pong_128x128_x2", where the last number is the cluster's size.
  std::string name() const;
};

// Every way in which the kernels can run the problem.
std::vector<Tiling> tilings_of(const Card& card, const GemmProblem& problem);
double microseconds_of(const Card& card, const GemmProblem& problem, const Tiling& tiling);

}  // namespace darter::cuda
