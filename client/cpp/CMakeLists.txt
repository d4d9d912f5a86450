add_library(spawnd_client STATIC
  client.cc connect.cc connection.cc descriptor_channel.cc messages.cc run.cc worker.cc)
target_include_directories(spawnd_client PUBLIC include)
target_link_libraries(spawnd_client PUBLIC spawnd_base spawnd_proto)
