#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>

#include "darter/result.h"
#include "serve/http/message.h"

namespace darter::serve {

// The clients that follow one stream's results as server-sent events. It outlasts changes to the stream, and
// a slow client loses its oldest lines rather than holding anyone up. Any thread may call it.
class Audience {
 public:
  struct Listener {
    std::deque<std::shared_ptr<const std::string>> lines;
    size_t bytes = 0;
    int64_t dropped = 0;
    bool dismissed = false;
  };

  // Results gather from now on, for as long as the listener is held.
  std::shared_ptr<Listener> join();
  // Until the client goes, the stream is over or the server stops.
  void send_to(Listener& listener, const SendMore& send);

  void tell(const Result& result);
  // While the stream is over, listeners get what has gathered and no more.
  void set_over(bool over);

 private:
  std::mutex mutex_;
  std::condition_variable told_;
  std::list<std::weak_ptr<Listener>> listeners_;
  bool over_ = false;
};

}  // namespace darter::serve
