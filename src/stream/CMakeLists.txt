darter_module(stream USES base runtime media vision)
