find_package(nlohmann_json REQUIRED)

darter_module(evaluate COLD USES base config media LIBRARIES nlohmann_json::nlohmann_json)
