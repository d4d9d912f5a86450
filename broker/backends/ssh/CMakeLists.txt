target_sources(spawnd PRIVATE backend.cc connection.cc directory.cc job.cc mux.cc output.cc scripts.cc)
