darter_module(stream USES base analytics plan runtime media vision)
