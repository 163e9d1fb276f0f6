find_package(nlohmann_json REQUIRED)

darter_module(config COLD USES base analytics options runtime media LIBRARIES deps::yaml nlohmann_json::nlohmann_json)
