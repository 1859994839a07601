#pragma once

#include <string>
#include <thread>

namespace stoker {

/// While it lives, and once a second has passed, a terminal shows the activity and its time on one line of standard
/// error. The line is wiped at the end. Anything but a terminal gets nothing.
class Progress {
 public:
  explicit Progress(std::string activity);

 private:
  std::jthread ticker_;
};

}  // namespace stoker
