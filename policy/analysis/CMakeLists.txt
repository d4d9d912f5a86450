file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(spawnd_analysis STATIC ${sources})
target_link_libraries(spawnd_analysis PUBLIC spawnd_plan)
