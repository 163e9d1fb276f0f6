#include "media/sources/location.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <set>
#include <string_view>

#include "base/format.h"
#include "media/stills/format.h"

namespace darter::media {
namespace {

namespace fs = std::filesystem;
constexpr size_t kNone = std::string::npos;

std::string lower_case(std::string word) {
  for (char& letter : word) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool is_picture_extension(std::string_view extension) {
  return is_one_of(extension, {"jpg", "jpeg", "jfif", "png", "bmp", "tif", "tiff", "webp", "gif", "ppm",
                               "pgm", "heic", "heif", "avif"});
}

bool names_a_file(std::string_view extension) {
  return is_picture_extension(extension) ||
         is_one_of(extension, {"mp4", "m4v", "mov", "mkv", "avi", "wmv", "3gp", "ogv", "y4m"});
}

std::string web_extension(const std::string& url) {
  return extension_of(url.substr(0, url.find_first_of("?#")));
}

// Formats that cameras also serve without end.
bool names_a_stream(std::string_view extension) {
  return is_one_of(extension, {"webm", "ts", "mts", "m2ts", "mpg", "mpeg", "flv", "asf", "nut", "ivf", "mjpg",
                               "mjpeg", "h264", "264", "h265", "265", "hevc"});
}

std::string scheme_of(const std::string& address) {
  const size_t end = address.find("://");
  if (end == kNone || end == 0) return "";
  std::string scheme = lower_case(address.substr(0, end));
  return scheme.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+") == kNone ? scheme : "";
}

// Its position and length, or kNone.
std::pair<size_t, size_t> find_password(const std::string& url) {
  const size_t start = url.find("://") + 3;
  const size_t end = std::min(url.find_first_of("/?#", start), url.size());
  const size_t colon = url.find(':', start);
  if (colon >= end || url[start] == '[') return {kNone, 0};
  // People leave '/', '?' and '#' unescaped in passwords, so any later '@' may end one. Only a web address
  // with a port is given the benefit of the doubt, since names such as logo@2x.png are common there.
  const size_t port = url.rfind(':', end - 1) + 1;
  const bool has_port = port < end && url.find_first_not_of("0123456789", port) >= end && url[end] != '#';
  const size_t at = url.rfind('@', has_port && url.starts_with("http") ? end - 1 : kNone);
  return at != kNone && at > colon ? std::pair(colon + 1, at - colon - 1) : std::pair(kNone, size_t{0});
}

void redact_password(std::string& url) {
  if (const auto [at, length] = find_password(url); at != kNone) url.replace(at, length, "***");
}

// Or FFmpeg would take the user's name for the host, and send the rest to it.
std::string escape_password(std::string url) {
  const auto [at, length] = find_password(url);
  if (at == kNone) return url;
  // An '@' that comes after a sound "name:password@host/" belongs to the path.
  const std::string_view password = std::string_view(url).substr(at, length);
  if (password.find('/', password.find('@')) != kNone && password.find('@') < password.find_first_of("/?#"))
    return url;
  std::string escaped;
  for (const char letter : password) {
    escaped += std::string_view("/?#@ ").find(letter) == kNone ? std::string(1, letter)
                                                               : text("%{:02X}", int{letter});
  }
  return url.replace(at, length, escaped);
}

bool holds_a_picture(const std::string& path) {
  std::string head(256, '\0');
  head.resize(std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
  return still_format(head).has_value();
}

void redact_parameters(std::string& url) {
  for (size_t equals = url.find('='); equals != kNone; equals = url.find('=', equals + 1)) {
    const size_t start = url.find_last_of("/?&;=", equals - 1) + 1;
    const std::string key = lower_case(url.substr(start, equals - start));
    for (const char* secret : {"pass", "pwd", "token", "secret", "key", "auth", "sig"}) {
      if (key.find(secret) == kNone) continue;
      url.replace(equals + 1, std::min(url.find('&', equals), url.size()) - equals - 1, "***");
      break;
    }
  }
}

}  // namespace

std::string redact(const std::string& url) {
  if (url.find("://") == kNone) return url;
  std::string shown = url;
  redact_password(shown);
  redact_parameters(shown);
  return shown;
}

std::string extension_of(const std::string& path) {
  const size_t dot = path.find_last_of("./");
  return dot == kNone || path[dot] == '/' ? "" : lower_case(path.substr(dot + 1));
}

Location locate(const std::string& address) {
  using Kind = Location::Kind;
  if (address == "-") return {Kind::pipe, address, address};
  const std::string scheme = scheme_of(address);
  if (!scheme.empty() && scheme != "file") {
    Kind kind = Kind::stream;
    if (scheme == "http" || scheme == "https") {
      kind = names_a_file(web_extension(escape_password(address))) ? Kind::download : Kind::http;
    }
    return {kind, escape_password(scheme + address.substr(scheme.size())), redact(address)};
  }

  const std::string path = scheme.empty() ? address : address.substr(std::string_view("file://").size());
  // By name, since a camera that is unplugged has no file.
  if (path.starts_with("/dev/video") || path.starts_with("/dev/v4l/")) return {Kind::camera, path, path};
  std::error_code ignored;  // Opening the file reports it.
  const fs::file_status status = fs::status(path, ignored);
  const Kind kind = fs::is_directory(status) ? Kind::folder : fs::is_fifo(status) ? Kind::pipe : Kind::file;
  return {kind, path, redact(path)};
}

std::string NameGiver::name_for(const Location& location) {
  if (!location.on_network()) return location.name;
  std::vector<std::string>& known = addresses_[location.name];
  const size_t place = std::find(known.begin(), known.end(), location.address) - known.begin();
  if (place == known.size()) known.push_back(location.address);
  return place == 0 ? location.name : text("{} #{}", location.name, place + 1);
}

bool names_a_picture(const std::string& path) { return is_picture_extension(extension_of(path)); }

bool names_a_web_stream(const std::string& url) {
  const std::string extension = web_extension(url);
  return extension == "m3u8" || names_a_stream(extension);
}

Listing list_folder(const std::string& path) {
  Listing listing;
  std::set<fs::path> seen;
  // Links wait until the plain folders are done, so that a file is listed under its plain path if it has one.
  std::set<std::pair<bool, fs::path>> pending{{false, path}};
  while (!pending.empty()) {
    const fs::path folder = pending.extract(pending.begin()).value().second;
    std::error_code error, ignored;
    if (!seen.insert(fs::weakly_canonical(folder, ignored)).second && !ignored) continue;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
      const std::string file = entry->path();
      const std::string extension = extension_of(file);
      if (entry->path().filename().native().starts_with('.') || entry->is_other(ignored)) continue;
      if (entry->is_directory(ignored)) {
        pending.emplace(entry->is_symlink(ignored), file);
      } else if (names_a_file(extension) || names_a_stream(extension) || !entry->exists(ignored) ||
                 holds_a_picture(file)) {
        listing.media.push_back(file);
      } else {
        ++listing.strays;
      }
    }
    if (error) listing.unreadable.emplace_back(folder, "cannot list the folder: " + error.message());
  }
  std::sort(listing.media.begin(), listing.media.end());
  return listing;
}

}  // namespace darter::media
