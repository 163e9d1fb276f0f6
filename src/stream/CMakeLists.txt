darter_module(stream USES base analytics runtime media vision)
