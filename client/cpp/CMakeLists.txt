# The C++ client library.
spawnd_library(client USES spawnd_base spawnd_proto)
target_include_directories(spawnd_client PUBLIC include)
