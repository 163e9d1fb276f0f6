// What the name of a source stands for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace darter::media {

struct Location {
  enum class Kind : uint8_t {
    file,
    folder,
    pipe,      // Standard input or a FIFO. Like a file it ends and loses nothing, but it may block.
    download,  // An HTTP address with a file's extension.
    http,      // Any other HTTP address: only the answer tells a file from a live stream.
    stream,    // RTSP, TCP, UDP and the like.
    camera,    // V4L2.
  };

  Kind kind = Kind::file;
  std::string address;
  std::string name;  // The address without its secrets. Nothing else may be shown or stored.

  bool on_network() const { return kind == Kind::download || kind == Kind::http || kind == Kind::stream; }
};

Location locate(const std::string& address);

// Stars out a URL's password, and the values of parameters whose names suggest a secret.
std::string redact(const std::string& url);

// In lower case, without its dot.
std::string extension_of(const std::string& path);

struct Listing {
  std::vector<std::string> media;  // Sorted.
  int strays = 0;
};

// The images and videos in a folder and below it. Hidden files and folders are left out.
Listing list_folder(const std::string& path);

}  // namespace darter::media
