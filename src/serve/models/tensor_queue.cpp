#include "serve/models/tensor_queue.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/array.h"

namespace darter::serve {
namespace {

constexpr int kGpuBatch = 32;

bool starts_with_open_extent(const std::vector<TensorInfo>& tensors) {
  return !tensors.empty() && std::all_of(tensors.begin(), tensors.end(), [](const TensorInfo& tensor) {
    return tensor.shape && !tensor.shape->empty() && tensor.shape->front() < 0;
  });
}

// The first extent that all of them share, or zero.
int64_t rows_of(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.shape().empty() || tensor.shape()[0] != tensors[0].shape()[0]) return 0;
  }
  return tensors.empty() ? 0 : tensors[0].shape()[0];
}

bool rows_are_alike(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() &&
         std::equal(a.shape().begin() + 1, a.shape().end(), b.shape().begin() + 1, b.shape().end());
}

Tensor slice(const Tensor& whole, int64_t first, int64_t rows) {
  std::vector<int64_t> shape = whole.shape();
  const size_t row_bytes = whole.bytes() / std::exchange(shape[0], rows);
  return {whole.dtype(), shape, static_cast<char*>(whole.data()) + first * row_bytes,
          std::make_shared<Tensor>(whole)};
}

// `tolerance` is a share of the largest value.
bool agree(const Tensor& a, const Tensor& b, float tolerance) {
  if (a.shape() != b.shape()) return false;
  const std::vector<float> ours = Array::borrow(a.dtype(), a.shape(), a.data(), nullptr).floats();
  const std::vector<float> theirs = Array::borrow(b.dtype(), b.shape(), b.data(), nullptr).floats();
  float largest = 0;
  for (const float value : ours)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return std::equal(ours.begin(), ours.end(), theirs.begin(), [&](float x, float y) {
    return x == y || std::abs(x - y) <= tolerance * largest || (std::isnan(x) && std::isnan(y));
  });
}

}  // namespace

struct TensorQueue::Job {
  std::vector<Tensor> inputs, outputs;
  std::exception_ptr failure;
  bool done = false;
};

TensorQueue::TensorQueue(Session session, int largest_batch)
    : session_(std::move(session)),
      largest_batch_(largest_batch > 0            ? largest_batch
                     : session_.device() == "cpu" ? 1
                                                  : kGpuBatch),
      can_join_(starts_with_open_extent(session_.info().inputs) &&
                starts_with_open_extent(session_.info().outputs)) {}

std::vector<Tensor> TensorQueue::run(std::vector<Tensor> inputs) {
  Job job{std::move(inputs)};
  std::unique_lock lock(mutex_);
  waiting_.push_back(&job);
  for (;;) {
    finished_.wait(lock, [&] { return job.done || (!busy_ && waiting_.front() == &job); });
    if (job.done) break;
    const std::vector<Job*> batch = take_batch();
    busy_ = true;
    lock.unlock();
    if (batch.size() == 1 || !run_together(batch)) {
      for (Job* each : batch) run_alone(*each);
    }
    lock.lock();
    for (Job* each : batch) each->done = true;
    busy_ = false;
    finished_.notify_all();
  }
  if (job.failure) std::rethrow_exception(job.failure);
  return std::move(job.outputs);
}

std::vector<TensorQueue::Job*> TensorQueue::take_batch() {
  std::vector<Job*> batch{waiting_.front()};
  waiting_.pop_front();
  const std::vector<Tensor>& first = batch[0]->inputs;
  int64_t total = rows_of(first);
  if (!can_join_ || total == 0) return batch;
  waiting_.remove_if([&](Job* job) {
    const int64_t rows = rows_of(job->inputs);
    if (rows == 0 || total + rows > largest_batch_ ||
        !std::equal(first.begin(), first.end(), job->inputs.begin(), job->inputs.end(), rows_are_alike)) {
      return false;
    }
    total += rows;
    batch.push_back(job);
    return true;
  });
  return batch;
}

void TensorQueue::run_alone(Job& job) {
  ++batches_;
  try {
    job.outputs = session_.run(job.inputs);
  } catch (...) {
    job.failure = std::current_exception();
  }
}

bool TensorQueue::run_together(const std::vector<Job*>& jobs) try {
  uint64_t total = 0;
  for (const Job* job : jobs) total += rows_of(job->inputs);
  // Each batch size costs a plan.
  const int64_t padded = std::min<int64_t>(static_cast<int64_t>(std::bit_ceil(total)), largest_batch_);
  std::vector<Tensor> joined;
  for (size_t i = 0; i < jobs[0]->inputs.size(); ++i) {
    std::vector<int64_t> shape = jobs[0]->inputs[i].shape();
    shape[0] = padded;
    const Tensor& whole = joined.emplace_back(jobs[0]->inputs[i].dtype(), shape);
    const size_t row_bytes = whole.bytes() / padded;
    if (row_bytes == 0) return false;
    char* next = static_cast<char*>(whole.data());
    for (const Job* job : jobs)
      next = static_cast<char*>(mempcpy(next, job->inputs[i].data(), job->inputs[i].bytes()));
    for (int64_t row = static_cast<int64_t>(total); row < padded; ++row)
      next = static_cast<char*>(mempcpy(next, whole.data(), row_bytes));
  }
  const std::vector<Tensor> outputs = session_.run(joined);
  if (rows_of(outputs) != padded) return can_join_ = false;
  int64_t first = 0;
  for (Job* job : jobs) {
    const int64_t rows = rows_of(job->inputs);
    for (const Tensor& output : outputs) job->outputs.push_back(slice(output, first, rows));
    first += rows;
  }
  // An open first dimension does not promise that its rows are kept apart.
  if (!joining_is_proven_) {
    const float tolerance = session_.precision() == Precision::f32 ? 1e-4F : 2e-2F;
    const std::vector<Tensor> alone = session_.run(jobs.back()->inputs);
    for (size_t i = 0; i < alone.size(); ++i)
      can_join_ &= agree(alone[i], jobs.back()->outputs[i], tolerance);
    joining_is_proven_ = true;
  }
  batches_ += can_join_ ? 1 : 0;
  return can_join_;
} catch (const std::exception&) {
  // Alone, only the request that is at fault fails.
  return false;
}

}  // namespace darter::serve
