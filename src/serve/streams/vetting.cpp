#include "serve/streams/vetting.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/format.h"
#include "media/sources/location.h"
#include "serve/http/message.h"

namespace darter::serve {
namespace {

namespace fs = std::filesystem;
using config::Node;

constexpr std::array<std::string_view, 10> kSchemes{"rtsp",  "rtsps", "http", "https", "rtmp",
                                                    "rtmps", "tcp",   "udp",  "rtp",   "srt"};

void check_address(const std::string& address) {
  const std::string scheme = address.substr(0, address.find(':'));
  if (std::count(kSchemes.begin(), kSchemes.end(), scheme) == 0)
    throw Refusal(
        403,
        text("source: the protocol '{}' is not allowed; use rtsp, http, https, rtmp, tcp or udp", scheme));
  if (address.find(":***@") != std::string::npos || address.find("=***") != std::string::npos)
    fail("source: it differs from the current one, so give it with its password in place of ***");
}

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// It could name files anywhere.
bool is_playlist(const fs::path& path) {
  std::string head(4096, '\0');
  head.resize(std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
  return head.find("#EXTM3U") != std::string::npos || head.find("ffconcat") != std::string::npos ||
         lower_case(head).find("<mpd") != std::string::npos;
}

// The refusal is the same whether or not a file outside exists.
std::string checked_file(const std::string& given, const std::vector<std::string>& folders) {
  if (folders.empty())
    throw Refusal(
        403, "source: it must be a network stream, as in rtsp://HOST/PATH; see --media-folder for files");
  std::error_code error;
  const fs::path path = fs::canonical(fs::path(folders[0]) / given, error);
  const auto holds_it = [&](const std::string& folder) { return lies_under(path, folder); };
  if (error || std::none_of(folders.begin(), folders.end(), holds_it))
    throw Refusal(403, "source: there is no such file under a folder of --media-folder");
  const bool is_camera = media::locate(path).kind == media::Location::Kind::camera;
  if (!is_camera && (!fs::is_regular_file(path, error) || is_playlist(path)))
    throw Refusal(403, "source: a local source must be one video or picture, and no folder or playlist");
  return path;
}

}  // namespace

Node vetted(Node entry, const std::vector<std::string>& media_folders, const config::StreamEntry* current) {
  if (entry.kind != Node::Kind::map)
    fail("the body must be a JSON object, as in {{\"source\": \"rtsp://HOST/PATH\"}}");
  // What GET adds may come back.
  std::erase_if(entry.items, [&](const Node& member) {
    return member.kind == Node::Kind::null || member.key == "status" ||
           (member.key == "name" && member.scalar == entry.key);
  });

  RunOptions ignored;
  for (const options::Option& option : config::stream_keys(ignored)) {
    const Node* given = config::takes_a_path(option) ? entry.find(option.name) : nullptr;
    const Node* before = current ? current->keys.find(option.name) : nullptr;
    if (given && !(before && before->scalar == given->scalar))
      throw Refusal(403, text("{}: only the pipeline file may name a path", option.name));
  }

  const Node* member = entry.find("source");
  if (!member) return entry;
  const std::string source = config::text_of(*member);
  if (current && (source == current->source || source == media::redact(current->source))) {
    entry.set("source", current->source);
  } else if (const media::Location location = media::locate(source); location.on_network()) {
    check_address(location.address);
  } else {
    entry.set("source", checked_file(location.address, media_folders));
  }
  return entry;
}

}  // namespace darter::serve
