darter_module(ref USES base ir)
