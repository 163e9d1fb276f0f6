darter_module(passes COLD USES base ir ref)
