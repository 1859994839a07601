#include "runtime/progress.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdio>

namespace stoker {

Progress::Progress(std::string activity) {
  if (isatty(STDERR_FILENO) == 0) return;
  ticker_ = std::jthread([activity = std::move(activity)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wakeup;
    int seconds = 0;
    // Cut short, since a line that wraps cannot be overwritten.
    while (!wakeup.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
      std::fprintf(stderr, "\r\033[Kstoker: %.62s, %d s", activity.c_str(), ++seconds);
    }
    if (seconds > 0) std::fputs("\r\033[K", stderr);
  });
}

}  // namespace stoker
