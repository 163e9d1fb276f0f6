darter_module(analytics USES base)
