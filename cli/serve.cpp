// darter serve: models and cameras behind an API.
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "base/format.h"
#include "command.h"
#include "serve/api/router.h"

namespace darter::cli {
namespace {

// Each connection and each camera takes a descriptor, and the usual soft limit is 1,024.
void allow_many_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

sigset_t signal_set(std::initializer_list<int> numbers) {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : numbers) sigaddset(&set, number);
  return set;
}

void reload(serve::Service& service, serve::Doorkeeper& doorkeeper) {
  // A token that was withdrawn must go, whatever is wrong with the pipeline file.
  try {
    doorkeeper.read_tokens();
  } catch (const Error& error) {
    note(text("error: the tokens stay as they were: {}", error.what()));
  }
  try {
    service.reload();
    note("reloaded");
  } catch (const std::exception& error) {
    note(text("error: not reloaded, so all stays as it was: {}", error.what()));
  }
}

class ServeCommand : public Command {
 public:
  void declare(Flags& flags) override {
    config::Invocation& invocation = service_.invocation;
    flags.add_positional("MODEL", "An ONNX file, served under its stem", invocation.models).required = false;
    flags.add("--config", "FILE", "A pipeline file of models and streams, which SIGHUP reloads",
              invocation.file);
    flags.add("--listen", "HOST:PORT", "The address to listen on (default: 127.0.0.1:8000)", address_);
    flags.add("--token-file", "FILE", "Require one of these bearer tokens, one on each line",
              access_.token_file);
    flags.add_switch("--open-to-anyone", "Listen beyond loopback without tokens", access_.open_to_anyone);
    flags.add("--allow-host", "NAME", "A name by which clients reach the server; may be repeated",
              access_.hosts);
    flags.add("--state", "FOLDER", "Keep the API's changes to streams here, across restarts", service_.state);
    flags.add("--media-folder", "FOLDER", "Let the API open the files under it; may be repeated",
              service_.media_folders);
    flags.add("--ca-file", "FILE", "Trust these PEM certificates for streams", service_.ca_file);
    flags.add("--max-body", "MIB", "Largest request (default: 64)", body_mib_, 1, 2047);
    flags.add("--max-megapixels", "N", "Largest picture (default: 64)", megapixels_, 0.001, 200);
    flags.add("--max-connections", "N", "Most open connections (default: 1024)", connections_, 1, 65536);
    flags.add("--max-queue", "N", "Most requests that wait for one model (default: 256)", queue_, 0, 65536);
    flags.add("--client-timeout", "SECONDS", "A client that stalls this long is cut off (default: 10)",
              timeout_, 0.01, 3600);
    flags.add(config::recording(options::table_of(checked_), invocation.flags));
    flags.add_plugins();
  }

  int run() override {
    // Threads inherit what is blocked. A stop ends the process at once before the server listens, and when it
    // comes a second time.
    const sigset_t all = signal_set({SIGHUP, SIGINT, SIGTERM}), stops = signal_set({SIGINT, SIGTERM});
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    static std::atomic<bool> listening = false, stopping = false;
    std::thread([stops, main = pthread_self()] {
      int number = 0;
      sigwait(&stops, &number);
      if (listening) {
        stopping = true;
        pthread_kill(main, SIGHUP);
        sigwait(&stops, &number);
      }
      _exit(128 + number);
    }).detach();

    allow_many_descriptors();
    serve::BoundSocket bound = serve::bind_socket(address_);
    serve::Doorkeeper doorkeeper(access_, bound);
    service_.longest_queue = queue_;
    service_.max_pixels = static_cast<int64_t>(megapixels_ * 1e6);
    serve::Service service(service_);
    serve::Router router(service, doorkeeper);
    serve::start_listening(bound);
    const serve::HttpServer server(
        std::move(bound.socket), router,
        {static_cast<size_t>(connections_), static_cast<size_t>(body_mib_) << 20, Seconds(timeout_)});
    listening = true;
    note("listening on " + bound.url());
    const sigset_t hang_up = signal_set({SIGHUP});
    for (int number = 0; sigwait(&hang_up, &number) == 0 && !stopping;) reload(service, doorkeeper);
    note("stopping, after the requests that have begun");
    return kDone;
  }

 private:
  serve::ServiceOptions service_;
  serve::AccessOptions access_;
  PipelineOptions checked_;  // The flags go to every model. This only finds their mistakes early.
  std::string address_ = "127.0.0.1:8000";
  int body_mib_ = static_cast<int>(serve::HttpLimits{}.body >> 20);
  int connections_ = static_cast<int>(serve::HttpLimits{}.connections);
  int queue_ = static_cast<int>(service_.longest_queue);
  double megapixels_ = static_cast<double>(service_.max_pixels) / 1e6;
  double timeout_ = serve::HttpLimits{}.timeout.count();
};

const Registration kServe("serve", "Serve models and cameras over HTTP", 12, make_command<ServeCommand>);

}  // namespace
}  // namespace darter::cli
