// Every detector's layout is first brought into one form.
#pragma once

#include "vision/postprocess/head.h"

namespace darter::vision {

// Each is [batch, candidates, columns]. Boxes are corners in the input's pixels. Oriented ones are a centre
// and a size instead, with the angle as their extra.
struct Candidates {
  ir::ValueId boxes = -1, scores = -1, ids = -1, extras = -1;
};

Candidates candidates_of(ref::Builder& builder, const Head& head, Size input);

// [batch, n] as [batch, n, 1], and back.
ir::ValueId as_column(ref::Builder& builder, ir::ValueId x);
ir::ValueId as_row(ref::Builder& builder, ir::ValueId x);

}  // namespace darter::vision
