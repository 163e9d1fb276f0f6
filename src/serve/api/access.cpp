#include "serve/api/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/file.h"
#include "base/format.h"
#include "base/parse.h"

namespace darter::serve {
namespace {

// Its time depends on neither string's bytes.
bool is_same_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference = difference | (given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

// Of HOST or HOST:PORT.
std::string host_name(std::string_view authority) {
  const size_t end = authority.starts_with('[') ? authority.find(']') + 1 : authority.find(':');
  std::string name = lower_case(authority.substr(0, end));
  if (name.ends_with('.')) name.pop_back();
  return name;
}

bool is_numeric_address(const std::string& name) {
  in6_addr ignored{};
  return name.starts_with('[') ? inet_pton(AF_INET6, name.substr(1, name.size() - 2).c_str(), &ignored) == 1
                               : inet_pton(AF_INET, name.c_str(), &ignored) == 1;
}

bool is_among(const std::string& name, const std::vector<std::string>& names) {
  return std::count(names.begin(), names.end(), name) > 0;
}

}  // namespace

Doorkeeper::Doorkeeper(AccessOptions options, const BoundSocket& address)
    : options_(std::move(options)), any_host_(!address.on_loopback && !options_.token_file.empty()) {
  if (!address.on_loopback && options_.token_file.empty() && !options_.open_to_anyone) {
    fail("{} can be reached from other machines; give --token-file, or --open-to-anyone to let them all in",
         address.host);
  }
  for (std::string& host : options_.hosts) host = host_name(host);
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  own_names_ = options_.hosts;
  own_names_.insert(own_names_.end(), {"localhost", host_name(address.host), host_name(machine.data())});
  read_tokens();
}

void Doorkeeper::read_tokens() {
  const std::string& path = options_.token_file;
  if (path.empty()) return;
  std::string content = read_file(path, 1 << 20);
  if (content.starts_with("\xef\xbb\xbf")) content.erase(0, 3);
  if (content.find('\0') != std::string::npos) fail("{} is not UTF-8 text; save it as UTF-8", path);
  if (content.find('\n') == std::string::npos) std::replace(content.begin(), content.end(), '\r', '\n');
  std::vector<Token> tokens;
  int number = 0;
  for (const std::string& line : split(content, '\n')) {
    ++number;
    std::string secret, kind;
    std::istringstream(line) >> secret >> kind;
    if (secret.empty() || secret[0] == '#') continue;
    if (!kind.empty() && kind[0] != '#' && kind != "inference")
      fail("{}: line {}: a token can be followed only by the word inference, or by a # comment", path,
           number);
    tokens.push_back({secret, kind == "inference" ? Role::inference : Role::control});
  }
  if (tokens.empty()) fail("{} holds no token; write one on each line", path);
  const std::lock_guard lock(mutex_);
  tokens_ = std::move(tokens);
}

void Doorkeeper::check_site(const Request& request) const {
  // Another site can point its own name at this address, and then passes for the same origin. It still has no
  // token.
  const std::string* host = request.header("host");
  if (host && !any_host_) {
    const std::string name = host_name(*host);
    if (!is_numeric_address(name) && !is_among(name, own_names_))
      throw Refusal(403, text("this server does not go by the name '{:.128}'; see --allow-host", name));
  }
  const std::string* origin = request.header("origin");
  if (origin) {
    const size_t scheme = origin->find("://");
    const std::string from = scheme == std::string::npos ? "" : lower_case(origin->substr(scheme + 3));
    const bool is_own = host && !from.empty() && from == lower_case(*host);
    if (!is_own && !is_among(host_name(from), options_.hosts))
      throw Refusal(403, "a page of another origin may not call this server");
  }
  // A browser sends no Origin for a picture or a link. Only a link to the page is harmless.
  const std::string* site = request.header("sec-fetch-site");
  if (site && *site != "same-origin" && *site != "none" && !request.path.empty())
    throw Refusal(403, "a page of another site may not call this server");
}

void Doorkeeper::check_token(const Request& request, Role needed) const {
  if (needed == Role::anyone || options_.token_file.empty()) return;
  constexpr std::string_view kScheme = "bearer ";
  const std::string* header = request.header("authorization");
  if (!header || !lower_case(*header).starts_with(kScheme))
    throw Refusal(401, "this needs a token, in the header 'Authorization: Bearer TOKEN'");
  const std::string given =
      header->substr(std::min(header->find_first_not_of(' ', kScheme.size()), header->size()));
  Role role = Role::anyone;
  {
    const std::lock_guard lock(mutex_);
    for (const Token& token : tokens_)
      role = is_same_secret(given, token.secret) ? std::max(role, token.role) : role;
  }
  if (role == Role::anyone) throw Refusal(401, "the token is not valid");
  if (role < needed) throw Refusal(403, "this token allows only inference");
}

}  // namespace darter::serve
