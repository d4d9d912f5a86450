target_sources(spawnd PRIVATE backend.cc connection.cc directory.cc job.cc mux.cc scripts.cc)
