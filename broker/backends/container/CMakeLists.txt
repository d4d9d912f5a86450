target_sources(spawnd PRIVATE backend.cc)
