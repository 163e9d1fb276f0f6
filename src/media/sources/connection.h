// An open source whose first bytes have been looked at, to tell a picture from a video.
#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "darter/error.h"
#include "media/frame.h"
#include "media/sources/location.h"

struct AVDictionary;
struct AVIOContext;

namespace darter::media {

struct Access {
  Seconds timeout{5};  // For a network source or a camera.
  bool verify_tls = false;
  std::string ca_file;
  // A wait fails as soon as this is set. It must outlast the connection.
  const std::atomic<bool>* cancelled = nullptr;
};

// The server did not accept the name or password.
class AccessDenied : public Error {
 public:
  using Error::Error;
};

// The server stated a length and sent less. It is no camera, so there is no point in reconnecting.
class BrokenDownload : public Error {
 public:
  using Error::Error;
};

// Fails if this build cannot open such a location at all, so that trying again is pointless.
void check_protocol(const Location& location, const Access& access);

// A short cut past Connection for a folder of photos: reads a plain file that has the name and the first
// bytes of a picture into `buffer`. Empty for anything else, and if anything goes wrong.
std::string_view read_photo(const Location& location, std::string& buffer);

// No message of its names the address.
class Connection {
 public:
  Connection(Location location, Access access);
  // To bytes in memory, which must outlast it.
  explicit Connection(std::string_view bytes);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // Whether it is one picture file. If so, that has been read whole.
  bool holds_picture() const { return holds_picture_; }
  std::string_view picture() const { return head_; }

  // Whether a server has said how long the video is, which a camera cannot. A playlist's own size says
  // nothing.
  bool states_its_size() const;

  // ---- For the demuxer.

  const Location& location() const { return location_; }
  // The bytes from the start. Null if the demuxer must open the address itself.
  AVIOContext* rewound();
  // FFmpeg's name for the format, where its probing would guess wrongly or slowly. Otherwise null.
  const char* demuxer() const { return demuxer_; }
  // Adds what each connection to a server must be opened with.
  void add_network_options(AVDictionary** options) const;

  static int is_interrupted(void* connection);
  // Whether a read that gave this status has met the source's regular end.
  bool is_the_end(int status) const;
  void restart_timeout();
  void extend_timeout(Seconds more) { access_.timeout += more; }
  [[noreturn]] void fail_with(int status) const;
  std::string reason(int status) const;

 private:
  struct Readers;

  void open();
  void identify();
  // Says whether there are that many bytes.
  bool read_up_to(size_t bytes);
  static int replay(void* connection, uint8_t* buffer, int size);
  static int64_t seek_in_head(void* connection, int64_t offset, int whence);

  Location location_;
  Access access_;
  Clock::time_point deadline_ = Clock::time_point::max();
  std::unique_ptr<Readers> readers_;
  std::string bytes_read_;
  std::string_view head_;
  size_t replayed_ = 0;
  bool holds_picture_ = false;
  const char* demuxer_ = nullptr;
};

}  // namespace darter::media
