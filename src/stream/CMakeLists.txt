darter_module(stream USES vision media)
