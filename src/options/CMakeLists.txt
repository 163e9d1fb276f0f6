darter_module(options COLD USES base)
