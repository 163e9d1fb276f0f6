#pragma once

#include <deque>

#include "config/pipeline_file.h"
#include "serve/models/gate.h"
#include "serve/models/tensor_queue.h"

namespace darter::serve {

// One model of the server, read once and compiled for each of its devices. Whoever uses it holds it, so a
// reload loses no request. Any thread may call it.
class ServedModel {
 public:
  ServedModel(config::ModelEntry model_entry, size_t longest_queue);

  const config::ModelEntry entry;

  // Whether loading `other` now would give the same model.
  bool is_current(const config::ModelEntry& other) const;

  size_t replicas() const { return replicas_.size(); }
  std::string device(size_t replica) const { return replicas_[replica].tensors.session().device(); }
  const ModelInfo& info() const { return replicas_[0].tensors.session().info(); }
  int largest_batch() const { return replicas_[0].tensors.largest_batch(); }
  int64_t tensor_batches() const;
  bool takes_pictures() const { return why_no_pictures_.empty(); }
  // Fails, saying why, unless it takes pictures.
  Pipeline& pipeline(size_t replica);
  Gate& gate() { return *gate_; }

  // Unless `beside_streams`, requests may have all of a CPU's cores to themselves.
  std::vector<Result> predict(const Image& image, const RunOptions& options, bool beside_streams);
  // The pass is of this model's gate.
  std::vector<Tensor> infer(const Gate::Pass& pass, std::vector<Tensor> inputs);

 private:
  struct Replica {
    Replica(Session session, int batch) : tensors(std::move(session), batch) {}
    TensorQueue tensors;
    std::optional<Pipeline> pipeline;
    std::atomic<int> requests = 0;
  };
  // The pipeline on a share of a CPU's cores. Pictures that run side by side get more done than threads that
  // divide each small layer, and then wait for one that a decoding request has pushed off its core.
  struct Narrow {
    Narrow(const std::string& path, const PipelineOptions& options) : pipeline(path, options) {}
    Pipeline pipeline;
    std::atomic<int> requests = 0;
  };

  void add_narrow_pipelines();

  const std::string stamp_;
  std::deque<Replica> replicas_;
  std::deque<Narrow> narrow_;
  std::atomic<size_t> pictures_at_work_ = 0;
  std::string why_no_pictures_;
  std::optional<Gate> gate_;
};

}  // namespace darter::serve
