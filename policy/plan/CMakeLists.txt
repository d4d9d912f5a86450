file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(spawnd_plan STATIC ${sources})
target_link_libraries(spawnd_plan PUBLIC spawnd_policy)
