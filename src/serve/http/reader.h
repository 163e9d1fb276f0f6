#pragma once

#include <http_parser.h>

#include "serve/http/message.h"

namespace darter::serve {

// Gathers one connection's requests from its bytes. It stops after each head, so that a request can be
// refused before its body takes memory.
class RequestReader {
 public:
  enum class Stage : uint8_t { head, head_read, body, complete };
  static constexpr size_t kLongestHead = 32 << 10;

  RequestReader();
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;

  // Takes bytes from the front of `bytes`, up to the end of a head or a request. Throws a Refusal.
  void feed(std::string_view& bytes);
  // Goes on after a head.
  void read_body(bool keep);
  // Goes on after a request.
  void reset();

  Stage stage() const { return stage_; }
  // Of the head that was read.
  std::optional<uint64_t> stated_length() const { return stated_length_; }
  bool keeps_alive() const { return keeps_alive_; }
  bool takes_chunks() const { return takes_chunks_; }

  Request request;
  size_t body_bytes = 0;  // Also those that were not kept.

 private:
  int end_head();

  http_parser parser_{};
  http_parser_settings settings_{};
  Stage stage_ = Stage::head;
  std::string target_;
  size_t head_bytes_ = 0;
  std::optional<uint64_t> stated_length_;
  bool in_name_ = false, keeps_body_ = true, keeps_alive_ = false, takes_chunks_ = false;
};

}  // namespace darter::serve
