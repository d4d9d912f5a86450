add_executable(client_driver subjects/client_driver.cc)
target_link_libraries(client_driver PRIVATE spawnd_client spawnd_base)
add_executable(soak_driver subjects/soak_driver.cc)
target_link_libraries(soak_driver PRIVATE spawnd_client spawnd_base spawnd_proto)
target_compile_options(client_driver PRIVATE -O0 -U_FORTIFY_SOURCE)
target_compile_options(soak_driver PRIVATE -O0 -U_FORTIFY_SOURCE)

# Python's view of the wire contract, for the tests that speak it without spawnd's client.
set(python_out ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/python)
set(proto_root ${PROJECT_SOURCE_DIR}/proto)
set(protos ${proto_root}/spawnd/v1/broker.proto ${proto_root}/spawnd/v1/channel.proto)
set(stubs ${python_out}/spawnd/v1/broker_pb2.py ${python_out}/spawnd/v1/channel_pb2.py)
add_custom_command(OUTPUT ${stubs} DEPENDS ${protos}
                   COMMAND ${PROTOC} -I ${proto_root} --python_out=${python_out} ${protos})
add_custom_target(python_stubs ALL DEPENDS ${stubs})

# The tests build this one against the installed client. Here it only gets flags for the linter.
add_library(consumer OBJECT EXCLUDE_FROM_ALL subjects/consumer/consumer.cc)
target_link_libraries(consumer PRIVATE spawnd_client spawnd_proto)
