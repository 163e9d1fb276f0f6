// The constants of the cost models, which estimate how long each variant of a kernel would take.
//
// scripts/fit-costs times every variant on a seeded sweep of shapes, and rewrites the numbers in this file.
// It needs each member to be a positive double on a line of its own. These were measured on Hopper, and serve
// every card until another is measured. A name ends in its unit: `us` is microseconds, and a `share` or a
// `factor` has none.
#pragma once

namespace darter::cuda {

struct Rates {
  // Hopper's persistent GEMM. A step is 64 channels of one tap, and a piece 64 columns of 64 rows of results.
  struct Persistent {
    double launch_us = 2.34;
    double cluster_launch_us = 0.59;      // More, for a cluster of two.
    double memory_element_us = 4.17e-07;  // An element of an activation, to or from the main memory.
    // A step takes the longest of these three.
    double step_sum_us = 2.04e-05;         // The tensor cores, for each sum of the tile.
    double step_gathered_row_us = 0.0022;  // The copy engine, for each row that it gathers under a window.
    double step_loaded_row_us = 0.00115;   // L2, for each row of either operand.
    // A long kernel runs at the card's power limit, so what it loads from L2 costs it clock rate.
    double throttle_onset_us = 25;
    double throttle_ramp_us = 100;
    double throttle_traffic_share = 0.208;
    double deep_step_factor = 0.907;  // With the longer ring.
    double deep_tile_us = 0.333;      // The results then leave in two halves.
    double piece_us = 0.194;
    double smooth_piece_us = 0.324;  // With an activation such as SiLU or GELU.
    double ping_pong_tile_us = 0.69;
    double cooperative_tile_us = 0.396;
    double cooperative_exposed_share = 0.508;  // Of an epilogue, which the next tile's loads do not hide.
    double cooperative_last_share = 0.375;     // More, for the last tile.
  } persistent;

  // Hopper's GEMM that splits K over a cluster. The load is its blocks for each multiprocessor.
  struct Split {
    double launch_us = 1.44;
    double load_us = 0.179;
    double cluster_doubling_us = 0.81;
    double large_cluster_factor = 1.32;  // Large clusters leave the odd multiprocessors of each group idle.
    double crowded_cluster_us = 0.75;    // A cluster waits until there is room for all its blocks at once.
    double step_us = 0.0944;
    // A column of weights that could not be loaded while the kernel before was running.
    double late_column_us = 0.00173;
    double deep_late_column_us = 0.00139;
    double epilogue_us = 0.25;
    double column_us = 0.006;
    double smooth_column_us = 0.0072;
  } split;

  // Hopper's patch kernel, whose products are bound by reading shared memory. A step is 16 channels of a tap.
  struct Patch {
    double launch_us = 1.76;
    double load_us = 0.333;  // For each block on a multiprocessor.
    double step_us = 0.0136;
    double step_column_us = 8.22e-05;
    double buffered_wait_us = 0.146;  // For a tile's input, with a second stage to load it into.
    double unbuffered_wait_us = 0.658;
    double tile_us = 0.237;
    // In 8 bits. The sweep has no such layers, so these come from profiles of whole models.
    double integer_tile_us = 0.1;
    double integer_column_us = 0.0018;
    double residual_column_us = 0.0009;
    double integer_byte_us = 2e-05;  // From L2.
  } patch;

  // The mma.sync GEMM. A step is 128 bytes of depth, and a job one tile. The `lone` times are those of a
  // block that has its multiprocessor to itself.
  struct Mma {
    double launch_us = 2.12;
    double step_sum_us = 1.02e-05;
    double step_row_us = 0.00159;
    double result_us = 3.88e-05;
    double job_us = 0.278;
    double lone_step_us = 0.113;
    double lone_load_us = 0.24;
    double lone_step_sum_us = 3.28e-05;
    double lone_result_us = 0.012;  // For each sum of a thread.
    double lone_job_us = 0.0542;
    double late_residual_us = 1;  // A large tile has no registers to ask for it before its epilogue.
    double sliced_step_us = 0.171;
    double sliced_job_us = 0.834;
    double lone_sliced_step_us = 0.346;
    double lone_sliced_job_us = 0.405;
    double memory_factor = 0.489;
    double second_launch_us = 1.82;
    double partial_sum_us = 1.8e-06;
  } mma;

  // The mma.sync patch kernel. A slice is 16 channels of a tap, and a piece 16 bytes of the patch.
  struct MmaPatch {
    double launch_us = 1.14;
    double slice_sum_us = 1.93e-06;
    double slice_row_us = 0.000345;  // For each pixel and each filter of a warp.
    double piece_us = 0.000389;
    double gathered_piece_us = 0.000237;
    double result_us = 7.53e-05;
    double block_us = 0.324;
    double lone_slice_us = 0.0242;
    double lone_slice_sum_us = 1.09e-05;
    double lone_piece_us = 0.000155;
    double lone_block_us = 1.81;
    // The constants of sliced tiles, here and above, were adjusted to times in whole models.
    double sliced_piece_us = 0.000545;
    double sliced_pixel_us = 0.000126;  // In a slice.
    double sliced_filter_us = 0.000315;
    double sliced_result_us = 9.26e-05;
    double sliced_block_us = 0.386;
    double lone_sliced_factor = 1.87;
    double lone_sliced_result_us = 0.000115;
    double lone_sliced_block_us = 0.867;
    double memory_factor = 0.92;
  } mma_patch;

  // The chain on mma.sync. A fragment is 512 bytes of weights, and a product half of one with 16 pixels.
  struct Chain {
    double launch_us = 0.334;
    double product_us = 0.00126;
    double fragment_us = 0.0013;
    double result_us = 1.67e-05;  // Of the middle.
    double smooth_result_us = 6.36e-05;
    double integer_result_us = 2.16e-05;
    double copied_byte_us = 4.17e-06;
    double warp_us = 0.111;
    double lone_factor = 4.45;  // A warp alone takes so much longer than its share of a busy multiprocessor.
    double lone_chunk_us = 0.121;
    double lone_block_us = 1.25;
    double memory_factor = 1;
    double exposed_share = 0.108;  // More, of a block that no other runs beside while it starts and ends.
    // Its layers as two steps. The costs are those of one multiprocessor.
    double apart_launch_us = 2.86;
    double apart_mac_us = 8.81e-07;
    double apart_integer_mac_us = 4.58e-07;
    double apart_hopper_mac_us = 3.6e-07;
    double apart_result_us = 0.000104;
    double apart_smooth_result_us = 0.00013;
    double apart_integer_result_us = 7.2e-05;
    double apart_memory_factor = 1;
  } chain;

  // Any step, for rough_microseconds(). The products are those of one multiprocessor in 16 bits.
  struct Rough {
    double launch_us = 2;
    double integer_launch_us = 3;  // There is no direct kernel in 8 bits.
    double hopper_macs_per_us = 2.1e+06;
    double mma_macs_per_us = 1.4e+06;
    double integer_share = 0.5;          // Of the time of such a product.
    double grouped_integer_share = 2;    // Narrow groups are padded.
    double integer_result_macs = 120;    // Its epilogue takes as long as so many products in 16 bits.
    double interpreted_link_macs = 250;  // Likewise, for each link of a chain that reads or writes u8.
    double share_of_bandwidth = 0.8;
    double most_integer_time = 0.96;  // Of the time in floats, since the estimate favours 8 bits a little.
  } rough;

  // The direct kernel. A trip brings as many chunks as a warp holds, and a turn finishes one quad of each
  // lane.
  struct Direct {
    double launch_us = 1.4;
    double wave_us = 0.66;
    double block_us = 0.19;  // For each block on a multiprocessor.
    double trip_us = 0.29;
    double turn_us = 0.24;
    // For each row of an operand that a warp loads in a chunk.
    double pixel_us = 0.00048;
    double window_pixel_us = 0.00073;
    double filter_us = 0.00034;
    double late_filter_us = 0.0026;  // More, if it could not be loaded while the kernel before was running.
    double element_us = 3.6e-05;     // What a multiprocessor can take from L2 bounds the whole.
  } direct;

  // The depthwise kernel, by the instructions that a block's busiest warp issues.
  struct Depthwise {
    double launch_us = 0.221;
    double instruction_us = 0.00038;
    double latency_us = 0.633;
    double tail_waves = 0.231;
    double lone_warp_factor = 2;  // A warp by itself issues about every other cycle.
    double block_instructions = 225;
    double halo_piece_instructions = 70;
    double strip_instructions = 253;
    double strip_load_instructions = 3.47;
    // With an expansion.
    double expanding_block_instructions = 174;
    double input_piece_instructions = 54;
    double chunk_instructions = 225;
    double expansion_instructions = 428;
    double expansion_step_instructions = 77.8;
  } depthwise;
};

}  // namespace darter::cuda
