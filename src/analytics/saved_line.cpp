#include "analytics/saved_line.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <utility>

#include "base/format.h"

namespace darter::analytics {
namespace {

// RapidJSON works on copies of its own streams, whose position a handler then cannot see.
struct Cursor {
  using Ch = char;
  const char *begin, *at, *end;

  // NOLINTBEGIN(readability-identifier-naming)
  Ch Peek() const { return at < end ? *at : '\0'; }
  Ch Take() { return at < end ? *at++ : '\0'; }
  size_t Tell() const { return at - begin; }
  static Ch* PutBegin() { return nullptr; }
  static void Put(Ch /*letter*/) {}
  static size_t PutEnd(Ch* /*start*/) { return 0; }
  // NOLINTEND(readability-identifier-naming)
};

enum Member : uint8_t {
  kSource,
  kTime,
  kWidth,
  kHeight,
  kDetections,
  kId,
  kLabel,
  kScore,
  kBox,
  kName,
  kTrack,
  kThen,
  kEmbedding,
  kEvents,
  kCounts,
  kOther
};
constexpr std::string_view kKeys[] = {"source", "time",  "width",     "height", "detections",
                                      "id",     "label", "score",     "box",    "name",
                                      "track",  "then",  "embedding", "events", "counts"};

}  // namespace

// The depths are 1 within the line, 3 within a detection, and 5 within a second model's answer.
class SavedLine::Reader : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Reader> {
 public:
  Reader(SavedLine& line, const Cursor& cursor) : line_(line), result_(line.result), cursor_(cursor) {}

  static void require(uint32_t seen, Member first, Member last) {
    for (int key = first; key <= last; ++key) {
      if (!(seen >> key & 1)) fail("it lacks a sound \"{}\"", kKeys[key]);
    }
  }
  uint32_t seen_in_line = 0;

  // NOLINTBEGIN(readability-identifier-naming)
  bool Default() { return end_value(); }
  bool Int(int value) { return Double(value); }
  bool Uint(unsigned value) { return Double(value); }
  bool Int64(int64_t value) { return Double(static_cast<double>(value)); }
  bool Uint64(uint64_t value) { return Double(static_cast<double>(value)); }

  bool Double(double value) {
    const auto whole = static_cast<int>(std::clamp(value, -1e9, 1e9));
    const auto single = static_cast<float>(std::clamp(value, -1e30, 1e30));
    if (is_at(1, kTime)) result_.time = value;
    if (is_at(1, kWidth)) result_.width = whole;
    if (is_at(1, kHeight)) result_.height = whole;
    if (in_detection_) {
      Detection& found = result_.detections.back();
      if (is_at(3, kId)) found.id = whole;
      if (is_at(3, kScore)) found.score = single;
      if (depth_ == 4 && keys_[3] == kBox && corners_++ < 4) found.box[corners_ - 1] = single;
      if (depth_ == 6 && keys_[3] == kThen && keys_[5] == kEmbedding && !found.then.empty())
        found.then.back().embedding.push_back(single);
    }
    return end_value();
  }

  bool String(const char* letters, rapidjson::SizeType length, bool /*copy*/) {
    if (is_at(1, kSource)) result_.source.assign(letters, length);
    if (is_at(1, kName)) result_.name.assign(letters, length);
    if (in_detection_ && is_at(3, kLabel)) result_.detections.back().label.assign(letters, length);
    return end_value();
  }

  bool Key(const char* letters, rapidjson::SizeType length, bool /*copy*/) {
    keys_[depth_] = static_cast<Member>(std::ranges::find(kKeys, std::string_view(letters, length)) - kKeys);
    starts_[depth_] = std::find(last_end_, cursor_.at, '"');
    if (in_detection_ && depth_ == 5 && keys_[3] == kThen && keys_[5] == kEmbedding)
      result_.detections.back().then.emplace_back();
    return true;
  }

  bool StartObject() {
    if (depth_ == 2 && in_list_) {
      in_detection_ = true;
      result_.detections.emplace_back();
      line_.spans_.emplace_back(line_.detection_members_.size(), 0);
      seen_in_detection_ = corners_ = 0;
    }
    return descend();
  }

  bool EndObject(rapidjson::SizeType /*members*/) {
    if (--depth_ == 2 && std::exchange(in_detection_, false)) {
      require(seen_in_detection_ | (corners_ == 4 ? 1U << kBox : 0), kId, kBox);
      line_.spans_.back().second = line_.detection_members_.size();
    }
    return end_value();
  }

  bool StartArray() {
    if (depth_ == 1) in_list_ = is_at(1, kDetections);
    return descend();
  }

  bool EndArray(rapidjson::SizeType elements) {
    if (--depth_ == 1 && std::exchange(in_list_, false) && elements != result_.detections.size())
      fail("its detections are not one list of objects");
    return end_value();
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  static constexpr int kDeepest = 64;

  // Whether the value is that of this member, which then counts as seen.
  bool is_at(int depth, Member key) {
    if (depth_ != depth || keys_[depth] != key) return false;
    (depth == 1 ? seen_in_line : seen_in_detection_) |= 1U << key;
    return true;
  }

  bool descend() {
    if (++depth_ == kDeepest) fail("it nests more than {} deep", kDeepest);
    keys_[depth_] = kOther;
    starts_[depth_] = nullptr;
    last_end_ = cursor_.at;
    return true;
  }

  bool end_value() {
    last_end_ = cursor_.at;
    if (!starts_[depth_]) return true;
    const std::string_view member(starts_[depth_], last_end_);
    const Member key = keys_[depth_];
    if (depth_ == 1 && key != kEvents && key != kCounts)
      line_.members_.push_back(key == kDetections ? "" : member);
    if (depth_ == 3 && in_detection_ && key != kTrack) line_.detection_members_.push_back(member);
    return true;
  }

  SavedLine& line_;
  Result& result_;
  const Cursor& cursor_;
  const char* last_end_ = nullptr;  // Of the last value or opening bracket.
  int depth_ = 0;
  // Of the member that is being read at each depth. A list has none.
  std::array<Member, kDeepest> keys_{};
  std::array<const char*, kDeepest> starts_{};
  bool in_list_ = false, in_detection_ = false;
  uint32_t seen_in_detection_ = 0, corners_ = 0;
};

void SavedLine::read(std::string_view line) {
  result.detections.clear();
  result.name.clear();
  members_.clear();
  detection_members_.clear();
  spans_.clear();
  Cursor cursor{line.data(), line.data(), line.data() + line.size()};
  Reader reader(*this, cursor);
  const rapidjson::ParseResult parsed =
      rapidjson::Reader().Parse<rapidjson::kParseValidateEncodingFlag>(cursor, reader);
  if (!parsed) fail("at byte {}: {}", parsed.Offset() + 1, rapidjson::GetParseError_En(parsed.Code()));
  if (cursor.at != cursor.end) fail("it holds a zero byte");
  Reader::require(reader.seen_in_line, kSource, kDetections);
}

void SavedLine::write(std::string& to) const {
  for (const std::string_view& member : members_) {
    to += &member == members_.data() ? '{' : ',';
    to += member.empty() ? "\"detections\":[" : member;
    if (!member.empty()) continue;
    for (size_t i = 0; i < spans_.size(); ++i) {
      if (i > 0) to += ',';
      for (size_t at = spans_[i].first; at < spans_[i].second; ++at)
        (to += at == spans_[i].first ? '{' : ',') += detection_members_[at];
      if (const int64_t track = result.detections[i].track) (to += ",\"track\":") += std::to_string(track);
      to += '}';
    }
    to += ']';
  }
}

}  // namespace darter::analytics
