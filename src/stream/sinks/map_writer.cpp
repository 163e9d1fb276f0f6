#include "stream/sinks/map_writer.h"

#include <algorithm>

#include "base/format.h"
#include "base/npy.h"

namespace darter::stream {

void MapWriter::write(const Item& item, Result& result) {
  if (result.task != TaskKind::image) return write_files(item, result, "");
  const media::RgbView view = view_of(result.map);
  result.file =
      write_picture(item, result.time, true, {view.width, view.height, [map = result.map] { return map; }});
}

void MapWriter::write_files(const Item& item, Result& result, const std::string& ending) {
  if (result.task == TaskKind::depth) {
    result.file = path_for(item, ending + ".npy");
    write_npy(result.file, Array::borrow(DType::f32, result.map.shape(), result.map.data(), nullptr));
  } else if (result.task == TaskKind::image) {
    result.file = path_for(item, ending + ".png");
    media::write_image(result.file, view_of(result.map));
  }
  for (size_t i = 0; i < result.detections.size(); ++i) {
    for (Result& answer : result.detections[i].then) {
      std::string name = answer.name;
      std::replace(name.begin(), name.end(), '/', '_');
      write_files(item, answer, text("{}-{}-{}", ending, i, name));
    }
  }
}

}  // namespace darter::stream
