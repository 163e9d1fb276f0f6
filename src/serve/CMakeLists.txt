find_package(nlohmann_json REQUIRED)

darter_module(serve COLD USES base LIBRARIES deps::libevent nlohmann_json::nlohmann_json)
