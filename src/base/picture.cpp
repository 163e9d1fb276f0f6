#include "base/picture.h"

#include <algorithm>
#include <utility>

namespace darter {

Picture region_of(Picture picture, int left, int top, int right, int bottom) {
  // Gives the first stored pixel and their number, and leaves the displayed extent in `shown`.
  const auto cut = [](int begin, int end, int& shown, int stored) {
    begin = std::clamp(begin, 0, shown - 1);
    end = std::clamp(end, begin + 1, shown);
    const auto first = static_cast<int>(int64_t{begin} * stored / shown);
    const auto last = static_cast<int>(int64_t{end} * stored / shown);
    shown = end - begin;
    return std::pair(first, std::max(last - first, 1));
  };
  const Picture::Window whole = picture.shown();
  auto across = cut(left, right, picture.display_width, picture.transpose ? whole.height : whole.width);
  auto down = cut(top, bottom, picture.display_height, picture.transpose ? whole.width : whole.height);
  if (picture.transpose) std::swap(across, down);
  picture.window = {whole.left + across.first, whole.top + down.first, across.second, down.second};
  return picture;
}

}  // namespace darter
