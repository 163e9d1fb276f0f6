// What the name of a source stands for.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace darter::media {

struct Location {
  enum class Kind : uint8_t {
    file,
    folder,
    pipe,  // Standard input or a FIFO. Like a file it ends and loses nothing, but it may block.
    memory,
    // Only the answer tells whether an HTTP address is live. The name says what it means if there is none.
    download,  // With a file's extension: it has failed.
    http,      // Otherwise: a camera is down.
    stream,    // RTSP, TCP, UDP and the like.
    camera,    // V4L2.
  };

  Kind kind = Kind::file;
  std::string address;
  std::string name;  // The address without its secrets. Nothing else may be shown or stored.

  bool is_web() const { return kind == Kind::download || kind == Kind::http; }
  bool on_network() const { return is_web() || kind == Kind::stream; }
};

Location locate(const std::string& address);

// Stars out a URL's password, and the values of parameters whose names suggest a secret.
std::string redact(const std::string& url);

// Gives each of several different addresses a name of its own, by adding " #2" and so on where they differ
// only in their secrets.
class NameGiver {
 public:
  std::string name_for(const Location& location);

 private:
  std::map<std::string, std::vector<std::string>> addresses_;  // By redacted name.
};

// By the extension.
bool names_a_picture(const std::string& path);
// Whether a web address has the extension of a format that is never a picture, and that cameras serve.
bool names_a_web_stream(const std::string& url);

// In lower case, without its dot.
std::string extension_of(const std::string& path);

struct Listing {
  std::vector<std::string> media;  // Sorted.
  int strays = 0;
  std::vector<std::pair<std::string, std::string>> unreadable;  // Folders, each with the cause.
};

// The images and videos in a folder and below it. Hidden files and folders are left out. Links are followed,
// and a folder that several lead to is listed once.
Listing list_folder(const std::string& path);

}  // namespace darter::media
