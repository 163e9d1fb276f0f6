darter_test(analytics USES analytics)
